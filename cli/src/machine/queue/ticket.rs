//! This process's own place in the queue.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use anyhow::{Context, Result};

use super::{Entry, Queue, Record, Stage, Tick};

/// Others see it from the first `publish` until it is dropped or the process ends.
pub struct Ticket {
    queue: Queue,
    pub record: Record,
    /// In the name of each file that it makes.
    id: i64,
    file: Option<(File, String)>,
    /// Set while it holds cards.
    mark: Option<OwnedFd>,
}

impl Ticket {
    pub fn new(queue: Queue, record: Record) -> Self {
        Self { queue, record, id: fastrand::i64(0..i64::MAX), file: None, mark: None }
    }

    /// Writes the record, which also shows that this process is not stopped.
    pub fn publish(&mut self) -> Result<()> {
        self.record.written = Tick::now();
        let content = self.record.encode()?;
        // A clean-up of the folder, as systemd does at logout, may have taken the file away.
        let listed = self.file.as_ref().filter(|(file, _)| file.metadata().is_ok_and(|found| found.nlink() == 1));
        // In place, because a reader that lists the folder could miss a file that is being renamed.
        let written = match listed {
            Some((file, _)) => file.write_all_at(content.as_bytes(), 0).map_err(Into::into),
            None => self.queue.create(self.id, content.as_bytes()).map(|created| {
                // The folder may be a new one too.
                let mark = self.mark.as_ref().and_then(|_| self.queue.mark(&created.1));
                self.withdraw();
                self.mark = mark;
                self.file = Some(created);
            }),
        };
        let held = self.file.as_ref().filter(|_| self.record.stage == Stage::Holding);
        self.mark = held.and_then(|(_, name)| self.mark.take().or_else(|| self.queue.mark(name)));
        written.with_context(|| self.queue.failure_to("write"))
    }

    pub fn withdraw(&mut self) {
        self.mark = None;
        if let Some((_, name)) = self.file.take() {
            self.queue.remove(&name);
        }
    }

    pub fn others(&self) -> Result<Vec<Entry>> {
        let mut entries = self.queue.entries()?;
        entries.retain(|entry| self.file.as_ref().is_none_or(|(_, name)| *name != entry.file_name));
        Ok(entries)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.withdraw();
    }
}
