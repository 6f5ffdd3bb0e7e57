//! A forked copy of gpualloc, and the messages between it and its parent.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::{self, PollFd, PollFlags, Timespec};
use rustix::process::{self, Pid, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::interrupt;
use crate::track::launch::signals;

const WAIT_EVERY: Duration = Duration::from_millis(20);

/// Carries lines of JSON. It is in memory, since the program may fill the disk.
pub struct Channel {
    pub stream: BufReader<UnixStream>,
    /// As much of the next message as has come.
    line: Vec<u8>,
}

impl Channel {
    /// [`Self::receive`] waits for at most `patience`.
    pub fn new(stream: UnixStream, patience: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(patience))?;
        Ok(Self { stream: BufReader::new(stream), line: Vec::new() })
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.stream.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
    }

    /// Whether [`Self::receive`] has something to say.
    pub fn has_news(&self) -> bool {
        let mut socket = [PollFd::new(self.stream.get_ref(), PollFlags::IN)];
        !self.stream.buffer().is_empty() || event::poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// None if there is none yet, and an error once the other end has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        match self.stream.read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Ok(1..) => Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?)),
            _ => bail!("a process of gpualloc's was killed"),
        }
    }
}

/// When it is dropped, the copy is told to end, and is waited for.
pub struct Forked {
    pid: Pid,
    pub channel: Channel,
}

impl Forked {
    /// `work` sends its answers as `Ok`, and must give up after an [`interrupt`]. This process must have one thread.
    pub fn start(work: impl FnOnce(&mut Channel) -> Result<()>) -> Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        let (channel, mut theirs) = (Channel::new(own, WAIT_EVERY)?, Channel::new(theirs, WAIT_EVERY)?);
        // SAFETY: there is no other thread, so the child may do anything.
        let forked = unsafe { libc::fork() };
        if forked != 0 {
            let pid = Pid::from_raw(forked.max(0)).ok_or_else(io::Error::last_os_error);
            return Ok(Self { pid: pid.context("cannot start a process")?, channel });
        }
        drop(channel);
        let done = panic::catch_unwind(AssertUnwindSafe(|| work(&mut theirs)));
        if let Err(error) = done.unwrap_or_else(|_| Err(anyhow!("a process of gpualloc's panicked"))) {
            let _ = theirs.send(&Err::<(), _>(format!("{error:#}")));
        }
        // SAFETY: it has no precondition. Returning would drop what belongs to the parent.
        unsafe { libc::_exit(0) }
    }

    /// The next answer. It calls `meanwhile` often, and once more when that has come.
    pub fn answer<T: DeserializeOwned>(&mut self, mut meanwhile: impl FnMut()) -> Result<T> {
        loop {
            let received = self.channel.receive::<Result<T, String>>();
            meanwhile();
            if interrupt::received().is_some() {
                bail!("interrupted");
            }
            if let Some(answer) = received? {
                return answer.map_err(|message| anyhow!(message));
            }
        }
    }
}

impl Drop for Forked {
    fn drop(&mut self) {
        let _ = self.channel.stream.get_ref().shutdown(Shutdown::Both);
        signals::send(self.pid.as_raw_nonzero().get() as u32, interrupt::NO_LONGER_WANTED);
        while process::waitpid(Some(self.pid), WaitOptions::empty())
            .is_err_and(|error| error == rustix::io::Errno::INTR)
        {}
    }
}
