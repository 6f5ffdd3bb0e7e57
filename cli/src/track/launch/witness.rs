//! A small process that tells whether a signal to gpualloc also reached the program.
//!
//! Terminals and schedulers signal a whole group, and forwarding such a signal would deliver it twice. The witness is
//! in the same group, and its command line holds the program's but not gpualloc's name, so `pkill` sees it as it sees
//! the program.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use libc::c_int;

use super::Inherited;
use super::signals::{self, Set};

pub const NAME: &str = "signal-witness";

/// A scheduler signals a job's processes one by one.
const SPREAD: Duration = Duration::from_millis(100);
/// Two quick signals to a group can merge into one here.
const ECHO: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Witness {
    process: Child,
    line: UnixStream,
}

impl Witness {
    /// The signals in question must be blocked, which it inherits.
    pub fn start(command: &[OsString]) -> io::Result<Self> {
        let (line, far_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(PATIENCE))?;
        let mut witness = Command::new("/proc/self/exe");
        witness.arg0(NAME).args(command).env_clear().current_dir("/");
        let process = witness.stdin(OwnedFd::from(far_end)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { process, line })
    }

    pub fn also_got(&mut self, signal: c_int) -> io::Result<bool> {
        let mut answer = [0];
        self.line.write_all(&[signal as u8])?;
        self.line.read_exact(&mut answer).map(|()| answer[0] != 0)
    }

    /// It may have been stopped with the group, and be left so when only gpualloc is continued.
    pub fn resume(&self) {
        signals::send(self.process.id(), libc::SIGCONT);
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // If it has ended and been waited for, its PID may be another's.
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

/// The witness's own `main`. It ends when gpualloc does.
pub fn serve() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"signal-witness");
    Inherited::list().close();
    let (mut question, mut last) = ([0], None);
    loop {
        io::stdin().read_exact(&mut question)?;
        let signal = c_int::from(question[0]);
        let echo = last.is_some_and(|(earlier, at): (c_int, Instant)| earlier == signal && at.elapsed() < ECHO);
        let got = Set::of([signal]).wait(Some(if echo { Duration::ZERO } else { SPREAD })).is_some();
        last = got.then(|| (signal, Instant::now()));
        rustix::io::write(io::stdin(), &[u8::from(got || echo)])?;
    }
}
