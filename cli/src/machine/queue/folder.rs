//! The shared folder. Anybody can put anything there, so nothing in it is followed, waited for or trusted.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::process::{geteuid, umask};

use super::locks::{self, WHOLE_FILE};
use super::record::checksum;
use super::{Entry, Record, Stage, Tick, marks};
use crate::simulate::Machine;
use crate::system::folders::SHARED_MEMORY;
use crate::system::protected;

const PREFIX: &str = "gpualloc-claim-";
const LARGEST_RECORD_BYTES: u64 = 1 << 20;
/// A file becomes readable by all only once it is locked and filled.
const PUBLISHED: u32 = 0o644;
const REREADS: u32 = 8;
/// Anyone can fill the folder with files, and reading those must not use up this process's descriptors.
const MOST_UNREAD: usize = 64;
const MOST_REMEMBERED: usize = 256;
/// A holder writes its record every second, which makes its file again.
const RETURN_TIME: Duration = Duration::from_secs(2);
const RETURN_POLL: Duration = Duration::from_millis(20);

/// An open record, its name and its owner.
type Found = (File, String, u32);

/// The claims on one machine.
pub struct Queue {
    path: PathBuf,
    /// How its files' names start. Each simulated machine has its own.
    prefix: String,
    /// The holders at the last reading. An open file can still be read when its name has been removed.
    holders: RefCell<Vec<Found>>,
    /// [Marks](marks) whose files never appeared, and are not waited for again.
    abandoned: RefCell<BTreeSet<i64>>,
}

impl Queue {
    pub fn of(machine: Option<&Machine>) -> Self {
        let chosen = env::var_os("GPUALLOC_QUEUE_DIR").filter(|value| !value.is_empty());
        let folder = machine.map(|machine| fs::canonicalize(machine.folder()).unwrap_or(machine.folder().to_owned()));
        let key = folder.map_or("real".to_owned(), |folder| checksum(folder.as_os_str().as_bytes()));
        Self::at(chosen.map_or_else(default_folder, PathBuf::from), &key)
    }

    fn at(path: PathBuf, key: &str) -> Self {
        // Without a final slash, which would make the kernel follow a link.
        let (path, prefix) = (path.components().collect(), format!("{PREFIX}{key}-"));
        Self { path, prefix, holders: RefCell::default(), abandoned: RefCell::default() }
    }

    /// Every live record: holders first, then in order of arrival. Removes this user's dead ones.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        // Asked first, because a holder unlocks its old file only after it has made a new one.
        let mut earlier = self.holders.take();
        earlier.retain(|(file, ..)| is_locked(file).unwrap_or(false));
        let now = Tick::now();
        let (mut entries, mut holders, mut unread) = (Vec::new(), Vec::new(), Vec::new());
        let mut take = |found: Found| -> Option<Found> {
            let Some(record) = read(&found.0) else { return Some(found) };
            let is_kept = record.stage == Stage::Holding && holders.len() < MOST_REMEMBERED;
            entries.push(Entry::new(found.1.clone(), found.2, record, now));
            holders.extend(is_kept.then_some(found));
            None
        };
        let listed = match self.open() {
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::NotFound) => None,
            other => Some(other.and_then(|folder| Ok((self.names(&folder, &earlier)?, folder)))),
        };
        if let Some((names, folder)) = listed.transpose().with_context(|| self.failure_to("read"))? {
            for name in names {
                let Some((file, uid)) = open_published(&folder, &name) else { continue };
                if !is_locked(&file).with_context(|| self.failure_to("read"))? {
                    if uid == geteuid().as_raw() {
                        let _ = rustix::fs::unlinkat(&folder, &name, AtFlags::empty());
                    }
                } else if name.starts_with(&self.prefix) {
                    earlier.retain(|(_, old, owner)| (marks::of_name(old), *owner) != (marks::of_name(&name), uid));
                    unread.extend(take((file, name, uid)));
                    unread.truncate(MOST_UNREAD);
                }
            }
        }
        unread.extend(earlier.into_iter().filter_map(&mut take));
        // Their owners may have been in the middle of a write.
        for attempt in 0..REREADS {
            if !unread.is_empty() {
                thread::sleep(Duration::from_micros(250 << attempt));
                unread = unread.into_iter().filter_map(&mut take).collect();
            }
        }
        self.holders.replace(holders);
        entries.sort_by_key(|entry| (entry.record.stage, entry.record.arrived));
        Ok(entries)
    }

    /// The names of all machines' records. It waits for a holder whose file was removed, unless that one is `known`.
    fn names(&self, folder: &OwnedFd, known: &[Found]) -> Result<Vec<String>> {
        let began = Instant::now();
        loop {
            let mut names = Vec::new();
            for item in Dir::read_from(folder)? {
                names.extend(item?.file_name().to_str().ok().filter(|name| name.starts_with(PREFIX)).map(String::from));
            }
            let present = names.iter().chain(known.iter().map(|(_, name, _)| name));
            let mut explained = self.abandoned.borrow().clone();
            explained.extend(present.filter_map(|name| marks::of_name(name)));
            let Some(missing) = marks::other_than(folder, &explained) else { return Ok(names) };
            if began.elapsed() > RETURN_TIME {
                self.abandoned.borrow_mut().insert(missing);
                return Ok(names);
            }
            thread::sleep(RETURN_POLL);
        }
    }

    /// Tells readers that the file `name` should be there, until the result is dropped.
    pub(super) fn mark(&self, name: &str) -> Option<OwnedFd> {
        let folder = self.open().ok()?;
        marks::set(&folder, marks::of_name(name)?);
        Some(folder)
    }

    /// A new file for request number `id` with this content, locked for as long as it is open, and its name.
    pub(super) fn create(&self, id: i64, content: &[u8]) -> Result<(File, String)> {
        self.make_folder()?;
        let folder = self.open()?;
        let name = format!("{}{id:016x}-{:08x}", self.prefix, fastrand::u32(..));
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::openat(&folder, &name, flags, Mode::RUSR | Mode::WUSR)?);
        let published = locks::take(&file, libc::F_WRLCK, WHOLE_FILE)
            .and_then(|()| file.write_all_at(content, 0))
            .and_then(|()| Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode(PUBLISHED))?));
        published.inspect_err(|_| self.remove(&name))?;
        Ok((file, name))
    }

    /// A file that stays behind is unlocked, and so does no harm.
    pub(super) fn remove(&self, name: &str) {
        if let Ok(folder) = self.open() {
            let _ = rustix::fs::unlinkat(folder, name, AtFlags::empty());
        }
    }

    pub(super) fn failure_to(&self, verb: &str) -> String {
        format!("cannot {verb} claims in {} (GPUALLOC_QUEUE_DIR chooses the folder)", self.path.display())
    }

    /// The folder is writable by all from the instant that it exists, since another user's job may be starting too.
    fn make_folder(&self) -> io::Result<()> {
        if fs::symlink_metadata(&self.path).is_ok() {
            return Ok(());
        }
        let usual = umask(Mode::empty());
        let made = fs::DirBuilder::new().recursive(true).mode(0o1777).create(&self.path);
        umask(usual);
        made
    }

    /// It is made if need be.
    pub fn existing_folder(&self) -> Option<&Path> {
        (self.make_folder().is_ok() && self.open().is_ok()).then_some(&self.path)
    }

    fn open(&self) -> Result<OwnedFd> {
        if let Some(real) = protected::open_real_queue(&self.path) {
            return Ok(real);
        }
        let found = fs::symlink_metadata(&self.path)?;
        let mut flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        if found.is_symlink() {
            ensure!([0, geteuid().as_raw()].contains(&found.uid()), "it is a link that another user made");
        } else {
            flags |= OFlags::NOFOLLOW;
        }
        Ok(rustix::fs::open(&self.path, flags, Mode::empty())?)
    }
}

pub fn is_claim(name: &OsStr) -> bool {
    name.as_bytes().starts_with(PREFIX.as_bytes())
}

/// The default is a folder that the system owns. One made for the purpose would belong to the first user, who could
/// empty it.
fn default_folder() -> PathBuf {
    let open_to_all = |path: &&Path| fs::metadata(path).is_ok_and(|found| found.mode() & 0o007 == 0o007);
    Some(Path::new(SHARED_MEMORY)).filter(open_to_all).unwrap_or("/tmp".as_ref()).to_owned()
}

/// The file and its owner, if it is a plain file that may be a record.
fn open_published(folder: &OwnedFd, name: &str) -> Option<(File, u32)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty()).ok()?);
    let found = file.metadata().ok()?;
    let plausible = found.is_file() && found.nlink() == 1 && found.len() <= LARGEST_RECORD_BYTES;
    (plausible && found.mode() & 0o777 == PUBLISHED).then_some((file, found.uid()))
}

fn read(file: &File) -> Option<Record> {
    let mut bytes = vec![0; file.metadata().ok()?.len().min(LARGEST_RECORD_BYTES) as usize];
    let length = file.read_at(&mut bytes, 0).ok()?;
    Record::decode(&bytes[..length])
}

fn is_locked(file: &File) -> io::Result<bool> {
    Ok(locks::in_the_way(file, libc::F_RDLCK, WHOLE_FILE)?.is_some())
}

#[cfg(test)]
mod tests {
    use super::super::{Demand, Ticket};
    use super::*;

    fn record() -> Record {
        Record::arriving("train".into(), Demand { gpus: 1, need: None, max_used_bytes: None })
    }

    #[test]
    fn a_record_counts_on_its_own_machine_while_its_ticket_lives() {
        let folder = tempfile::tempdir().unwrap();
        let queue = |key| Queue::at(folder.path().join("new"), key);
        let mut ticket = Ticket::new(queue("a"), record());
        assert!(queue("a").entries().unwrap().is_empty());
        ticket.publish().unwrap();
        assert!(queue("b").entries().unwrap().is_empty());
        assert_eq!(queue("a").entries().unwrap()[0].record, ticket.record);
        assert!(ticket.others().unwrap().is_empty());
        drop(ticket);
        assert_eq!(fs::read_dir(folder.path().join("new")).unwrap().count(), 0);
    }

    #[test]
    fn a_holder_that_was_seen_counts_without_its_folder_until_it_ends() {
        let folder = tempfile::tempdir().unwrap();
        let queue = || Queue::at(folder.path().join("new"), "a");
        let (mut ticket, reader) = (Ticket::new(queue(), Record { stage: Stage::Holding, ..record() }), queue());
        ticket.publish().unwrap();
        assert_eq!(reader.entries().unwrap().len(), 1);
        fs::remove_dir_all(folder.path().join("new")).unwrap();
        assert_eq!(reader.entries().unwrap().len(), 1);
        ticket.publish().unwrap();
        assert_eq!(reader.entries().unwrap().len(), 1);
        drop(ticket);
        assert!(reader.entries().unwrap().is_empty());
    }

    #[test]
    fn a_record_comes_back_after_the_folder_is_cleaned() {
        let folder = tempfile::tempdir().unwrap();
        let queue = || Queue::at(folder.path().join("new"), "a");
        let mut ticket = Ticket::new(queue(), record());
        ticket.publish().unwrap();
        fs::remove_dir_all(folder.path().join("new")).unwrap();
        ticket.publish().unwrap();
        assert_eq!(queue().entries().unwrap().len(), 1);
    }
}
