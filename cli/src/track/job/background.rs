//! The threads that work while the program runs: they poll its counts, save them, answer `stats`, and renew its claim.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};

use gpualloc_report::{Exit, Report, Warning, WarningCode};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Detail, Folder, Monitor, server};
use crate::embedded::Unpacked;
use crate::exit;
use crate::machine::choice::Claim;
use crate::system::Destination;

const FIRST_POLL: Duration = Duration::from_millis(20);
const SAVE_EVERY: Duration = Duration::from_secs(10);
const RENEW_CLAIM_EVERY: Duration = Duration::from_secs(1);
/// When a whole group is killed, the others end a moment after the command.
const STRAGGLER_POLLS: usize = 25;

struct Shared<T = Monitor>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            other => other.ok(),
        }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Keeps the injected library in place. A program that starts while it is gone runs untracked.
struct LibraryCheck {
    library: Option<Unpacked>,
    was_lost: bool,
}

impl LibraryCheck {
    fn run(&mut self, monitor: &Shared) {
        let Some(library) = self.library.as_mut().filter(|library| !library.is_intact()) else { return };
        if !std::mem::replace(&mut self.was_lost, true) {
            let message = format!(
                "{} was removed during the run, so a process that started then is not counted; \
                 set XDG_CACHE_HOME to a folder that nothing cleans",
                library.path.display()
            );
            monitor.lock().warn(Warning::new(WarningCode::NotInjected, message));
        }
        // If this fails, the next check tries again.
        let _ = library.restore();
    }
}

pub struct Background {
    library: Shared<LibraryCheck>,
    /// Held here too, so that it stands even if its thread cannot start.
    claim: Option<Shared<Claim>>,
    monitor: Shared,
    /// A message asks for a save, and closing it ends the polling.
    saves: Sender<()>,
    poller: Option<JoinHandle<()>>,
    /// Closing it ends the renewal of the claim.
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Background {
    /// A thread that cannot be started is done without: the program runs, and still gets its report.
    pub fn start(
        monitor: Monitor,
        folder: Option<Arc<Folder>>,
        library: Option<Unpacked>,
        file: Option<Arc<Destination>>,
        claim: Option<Claim>,
    ) -> Self {
        // Each running process takes a descriptor. The program has started, so it keeps its own limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let (monitor, claim) = (Shared::new(monitor), claim.map(Shared::new));
        let library = Shared::new(LibraryCheck { library, was_lost: false });

        let shared = monitor.clone();
        let answer = move |detail| shared.lock().report(detail, None);
        if let Some(listener) = folder.as_ref().and_then(|folder| folder.take_listener()) {
            spawn(server::serve(listener, answer));
        }
        let (shared, check, (saves, asked)) = (monitor.clone(), library.clone(), bounded(1));
        let poller = spawn(move || {
            folder.inspect(|folder| folder.remove_leftovers());
            poll(&shared, &check, file.as_deref(), &asked);
        });
        let (shared, (holding, released)) = (monitor.clone(), bounded(0));
        let renewer = claim.clone().and_then(|claim| spawn(move || renew(&claim, &shared, &released)));
        Self { library, claim, monitor, saves, poller, renewer: renewer.map(|thread| (holding, thread)) }
    }

    pub fn save_now(&self) {
        let _ = self.saves.try_send(());
    }

    pub fn finish(self, exit: Exit) -> Report {
        drop(self.saves);
        // A save in progress must not land on top of the final one.
        self.poller.map(JoinHandle::join);
        self.library.lock().run(&self.monitor);
        let mut monitor = self.monitor.lock();
        if self.monitor.0.is_poisoned() {
            let message = "gpualloc failed while it read the counts, so some may be missing";
            monitor.warn(Warning::new(WarningCode::Uncounted, message));
        }
        monitor.poll();
        for _ in 0..STRAGGLER_POLLS {
            if !monitor.any_running() {
                break;
            }
            thread::sleep(FIRST_POLL);
        }
        let report = monitor.report(Detail::Everything, Some(exit));
        drop(monitor);
        if let Some((holding, thread)) = self.renewer {
            drop(holding);
            let _ = thread.join();
        }
        drop(self.claim);
        report
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    thread::Builder::new().spawn(work).ok()
}

fn poll(monitor: &Shared, library: &Shared<LibraryCheck>, file: Option<&Destination>, asked: &Receiver<()>) {
    let (mut pause, mut saved_at) = (FIRST_POLL, Instant::now());
    let mut has_named_python = false;
    loop {
        let until_save = file.map_or(pause, |_| SAVE_EVERY.saturating_sub(saved_at.elapsed()));
        let due = match asked.recv_timeout(pause.min(until_save)) {
            Err(RecvTimeoutError::Disconnected) => return,
            asked => asked.is_ok() || saved_at.elapsed() >= SAVE_EVERY,
        };
        library.lock().run(monitor);
        match file.filter(|_| due) {
            Some(file) => {
                saved_at = Instant::now();
                let report = monitor.lock().report(Detail::Everything, None);
                // A full disk may have room again by the end, when a failure is told.
                let _ = file.write_with(&|to| gpualloc_report::write(&report, to));
            }
            None => pause = monitor.lock().poll(),
        }
        // The summary says it too, but that may be days away.
        let unknown_python = monitor.lock().unknown_python();
        if let Some(warning) = unknown_python.filter(|_| !has_named_python) {
            has_named_python = true;
            exit::say(warning.message);
        }
    }
}

fn renew(claim: &Shared<Claim>, monitor: &Shared, released: &Receiver<()>) {
    while released.recv_timeout(RENEW_CLAIM_EVERY) == Err(RecvTimeoutError::Timeout) {
        // Naming a large program's frames can hold the monitor for longer than a lease.
        match monitor.try_lock().map(|monitor| monitor.driver_bytes()) {
            Some(used) => claim.lock().update(&used),
            None => claim.lock().renew(),
        }
    }
}
