//! Speaks to a Python program that pauses where it first reads its arguments, and forks there for each try.
//!
//! sim/python/gpualloc_sim/shared_start.py is the other end.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{self, Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use gpualloc_report::Exit;
use rustix::io::{FdFlags, fcntl_setfd};
use serde::Deserialize;

use super::Template;
use super::forked::Channel;
use crate::protect::{SavedFiles, Serving};
use crate::system::pids;

const VARIABLE: &str = "GPUALLOC_SIM_SHARED_START";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    /// It can pause, and can change this many of the command's last words.
    Offers(usize),
    Paused,
    /// A try, with this status of `waitpid`'s.
    Ended(i32),
    Differs,
}

pub struct SharedStart {
    /// None once the program has closed it.
    channel: Option<Channel>,
    /// How many of the command's last words may differ between tries.
    varying: usize,
    /// Of the try that is running, or is about to.
    words: Vec<OsString>,
    is_paused: bool,
    /// None unless it is paused, with files that can be brought back.
    files: Option<SavedFiles>,
    /// The try would not be as a run of its own.
    pub differs: bool,
}

impl SharedStart {
    /// `command` runs `words`. It holds the other end of the channel until it is dropped.
    pub fn offer(command: &mut Command, template: &Template, words: &[OsString]) -> Result<Self> {
        let (own, theirs) = UnixStream::pair()?;
        let program = Path::new(&words[0]).file_name().unwrap_or_default();
        let all: Vec<&[u8]> =
            [program].into_iter().chain(words[1..].iter().map(|it| &**it)).map(|it| it.as_bytes()).collect();
        let checksum = miniz_oxide::mz_adler32_oxide(miniz_oxide::MZ_ADLER32_INIT, &all.join(&0));
        command.env(VARIABLE, format!("{} {} {} {checksum}", theirs.as_raw_fd(), process::id(), words.len()));
        // SAFETY: it makes only a call that is safe after a fork.
        unsafe { command.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };
        let channel = Some(Channel::new(own, Duration::from_micros(1))?);
        let (varying, words) = (template.varying_words(), words.to_vec());
        Ok(Self { channel, varying, words, is_paused: false, files: None, differs: false })
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Answers what the process `pid` has said. Gives a try's exit, if one has ended.
    pub fn converse(&mut self, pid: u32, serving: &Serving) -> Result<Option<Exit>> {
        while let Some(channel) = &mut self.channel {
            match channel.receive() {
                Ok(None) => break,
                Err(_) => self.channel = None,
                Ok(Some(Message::Offers(words))) => {
                    let is_alone = pids::own_descendants() == [pid];
                    channel.send(&(words >= self.varying && is_alone))?;
                }
                Ok(Some(Message::Paused)) => {
                    (self.is_paused, self.files) = (true, serving.save_files());
                    self.fork(&self.words.clone())?;
                }
                Ok(Some(Message::Ended(status))) => {
                    let status = ExitStatus::from_raw(status);
                    return Ok(Some(Exit { code: status.code(), signal: status.signal() }));
                }
                Ok(Some(Message::Differs)) => self.differs = true,
            }
        }
        Ok(None)
    }

    /// Starts a try.
    pub fn fork(&mut self, words: &[OsString]) -> Result<()> {
        self.words = words.to_vec();
        let last: Vec<&[u8]> = words[words.len() - self.varying..].iter().map(|word| word.as_bytes()).collect();
        self.channel.as_mut().map_or(Ok(()), |channel| channel.send(&last))
    }

    /// Once a try has ended. Gives whether another can follow.
    pub fn rewind(&self, pid: u32, serving: &Serving) -> bool {
        self.channel.is_some() && self.files.as_ref().is_some_and(|files| serving.rewind_files(pid, files))
    }
}
