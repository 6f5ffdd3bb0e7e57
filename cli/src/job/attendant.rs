//! The threads that attend to a job while its program runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Detail, Folder, Monitor, server};
use crate::choice::Claim;
use crate::output::Destination;
use crate::report::{self, Exit, Report};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SAVE_EVERY: Duration = Duration::from_secs(10);
const RENEW_CLAIM_EVERY: Duration = Duration::from_secs(1);
/// When a whole group is killed, the others end a moment after the command.
const STRAGGLER_POLLS: usize = 25;

#[derive(Clone)]
struct Shared(Arc<Mutex<Monitor>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Monitor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Attendant {
    monitor: Shared,
    /// A message asks for a save, and closing it ends the polling.
    saves: Sender<()>,
    poller: Option<JoinHandle<()>>,
    /// Closing it ends the claim.
    claimed: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Attendant {
    /// A thread that cannot be started is done without: the program runs, and still gets its report.
    pub fn start(
        monitor: Monitor,
        folder: Option<Arc<Folder>>,
        file: Option<Arc<Destination>>,
        claim: Option<Claim>,
    ) -> Self {
        // Each running process takes a descriptor. The program has started, so it keeps its own limit.
        let limit = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let monitor = Shared(Arc::new(Mutex::new(monitor)));

        let shared = monitor.clone();
        let answer = move |detail| shared.lock().report(detail, None);
        if let Some(listener) = folder.as_ref().and_then(|folder| folder.take_listener()) {
            spawn(server::serve(listener, answer));
        }
        let (shared, (saves, asked)) = (monitor.clone(), bounded(1));
        let poller = spawn(move || {
            folder.inspect(|folder| folder.remove_leftovers());
            poll(&shared, file.as_deref(), &asked);
        });
        let (shared, (holding, released)) = (monitor.clone(), bounded(0));
        let claimed =
            claim.and_then(|claim| spawn(move || renew(claim, &shared, &released))).map(|thread| (holding, thread));
        Self { monitor, saves, poller, claimed }
    }

    pub fn save_now(&self) {
        let _ = self.saves.try_send(());
    }

    pub fn finish(self, exit: Exit) -> Report {
        drop(self.saves);
        // A save in progress must not land on top of the final one.
        self.poller.map(JoinHandle::join);
        let mut monitor = self.monitor.lock();
        monitor.poll();
        for _ in 0..STRAGGLER_POLLS {
            if !monitor.any_running() {
                break;
            }
            thread::sleep(FIRST_POLL);
        }
        let report = monitor.report(Detail::Everything, Some(exit));
        drop(monitor);
        if let Some((holding, thread)) = self.claimed {
            drop(holding);
            let _ = thread.join();
        }
        report
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Option<JoinHandle<()>> {
    thread::Builder::new().spawn(work).ok()
}

fn poll(monitor: &Shared, file: Option<&Destination>, asked: &Receiver<()>) {
    let (mut pause, mut saved_at) = (FIRST_POLL, Instant::now());
    loop {
        let until_save = file.map_or(pause, |_| SAVE_EVERY.saturating_sub(saved_at.elapsed()));
        let due = match asked.recv_timeout(pause.min(until_save)) {
            Err(RecvTimeoutError::Disconnected) => return,
            asked => asked.is_ok() || saved_at.elapsed() >= SAVE_EVERY,
        };
        match file.filter(|_| due) {
            Some(file) => {
                saved_at = Instant::now();
                let report = monitor.lock().report(Detail::Everything, None);
                // A full disk may have room again by the end, when a failure is told.
                let _ = file.write(&report::to_json(&report));
            }
            None => pause = monitor.lock().poll(),
        }
    }
}

fn renew(mut claim: Claim, monitor: &Shared, released: &Receiver<()>) {
    while released.recv_timeout(RENEW_CLAIM_EVERY) == Err(RecvTimeoutError::Timeout) {
        let used = monitor.lock().driver_bytes();
        claim.update(&used);
    }
}
