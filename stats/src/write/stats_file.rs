//! Makes a process's stats file, and appends records to it.

use bytemuck::Pod;
use rustix::fs::{self, FlockOperation, OFlags};

use super::lock::Lock;
use super::mapping::{self, Mapping};
use crate::field;
use crate::job::{self, Token};
use crate::layout::*;
use crate::rank::Rank;
use crate::system_call::retry;

const GROWTH_BYTES: usize = 64 << 10;

pub struct Identity<'a> {
    pub token: Token,
    pub pid: u32,
    pub ppid: u32,
    pub rank: Option<Rank>,
    pub command: &'a [u8],
    pub started_ns: u64,
}

pub struct StatsFile {
    pub(super) mapping: Mapping,
    pub(super) jobs: &'static [u8],
    pub(super) token: Token,
    pub(super) started_ns: u64,
    /// The program can scribble on the mapping, so positions are never read back from there.
    end: Lock<End>,
}

struct End {
    used_words: usize,
    backed_bytes: usize,
    last_counter_set: Id,
    last_device: Id,
}

impl StatsFile {
    /// Makes the stats file in each folder that `jobs` names, or tells that job that it could not.
    pub fn create(jobs: &'static [u8], identity: &Identity) -> Option<Self> {
        // Under this name readers pass it by, until it has its header and its lock.
        let draft = |folder: job::Folder| folder.path(format_args!("new-{}", identity.token));
        let made = job::folders(jobs).enumerate().find_map(|(index, folder)| {
            let path = draft(folder)?;
            Some((Self::start(&create_file(&path)?, jobs, identity), index, folder, path))
        });
        let Some((Some(stats), home_index, home, draft)) = made else {
            made.inspect(|(.., draft)| _ = fs::unlink(draft.as_c_str()));
            job::folders(jobs).for_each(job::Folder::mark_incomplete);
            return None;
        };
        for (index, folder) in job::folders(jobs).enumerate() {
            if index != home_index && link_into(folder, &draft, identity.token).is_none() {
                folder.mark_incomplete();
            }
        }
        if home.path(identity.token).is_none_or(|path| retry(|| fs::rename(draft.as_c_str(), path.as_c_str())).is_err())
        {
            home.mark_incomplete();
            let _ = fs::unlink(draft.as_c_str());
        }
        Some(stats)
    }

    fn start(file: &rustix::fd::OwnedFd, jobs: &'static [u8], identity: &Identity) -> Option<Self> {
        retry(|| fs::flock(file, FlockOperation::NonBlockingLockExclusive)).ok()?;
        mapping::reserve(file, GROWTH_BYTES)?;
        let stats = Self {
            mapping: Mapping::new(file, MAX_FILE_BYTES)?.open_up(GROWTH_BYTES)?,
            jobs,
            token: identity.token,
            started_ns: identity.started_ns,
            end: Lock::new(End {
                used_words: 0,
                backed_bytes: GROWTH_BYTES,
                last_counter_set: Id::NONE,
                last_device: Id::NONE,
            }),
        };
        let (rank, node) = match identity.rank {
            None => (0, 0),
            Some(Rank::Global(rank)) => (u64::from(rank) + 1, 0),
            Some(Rank::OnNode { node, local }) => (u64::from(local) + 1, u64::from(node) + 1),
        };
        stats.append(Header {
            magic: MAGIC,
            version: VERSION,
            pid: identity.pid.into(),
            ppid: identity.ppid.into(),
            rank,
            node,
            started_ns: identity.started_ns,
            ..Header::default()
        })?;
        stats.set(Id::HEADER, field!(Header.command), stats.text(identity.command)?);
        Some(stats)
    }

    /// None if there is no room, which is then noted.
    pub fn append<R: Record>(&self, record: R) -> Option<Id> {
        self.append_at(&mut self.end.lock(), record, 0, [])
    }

    /// The tail starts as zeros.
    pub fn append_with_tail<R: Record>(&self, record: R, tail_words: usize) -> Option<Id> {
        self.append_at(&mut self.end.lock(), record, tail_words, [])
    }

    /// Text past [`MAX_TEXT_BYTES`] is cut.
    pub fn text(&self, text: &[u8]) -> Option<Id> {
        let text = text.get(..MAX_TEXT_BYTES).unwrap_or(text);
        let words = text.chunks(8).map(|bytes| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
        self.append_at(&mut self.end.lock(), Text { bytes: text.len() as u64 }, words.len(), words)
    }

    /// A frame is a [`Code`] and a line, or a [`Library`] and an offset.
    pub fn stack(&self, frames: &[(Id, u32)], outer: Id) -> Option<Id> {
        let words = frames.iter().map(|&(id, place)| id.0 << 32 | u64::from(place));
        self.append_at(
            &mut self.end.lock(),
            Stack { frames: frames.len() as u64, outer, run_backward: [0; 2] },
            frames.len(),
            words,
        )
    }

    pub fn device(&self, device: Device) -> Option<Id> {
        let mut end = self.end.lock();
        let record = Device { previous: end.last_device, ..device };
        end.last_device = self.append_at(&mut end, record, 0, [])?;
        self.set(Id::HEADER, field!(Header.last_device), end.last_device);
        Some(end.last_device)
    }

    pub(super) fn counter_set(&self, device: Id, layer: Id) -> Option<Id> {
        let mut end = self.end.lock();
        let record = CounterSet { previous: end.last_counter_set, device, layer, ..CounterSet::default() };
        end.last_counter_set = self.append_at(&mut end, record, counter_set::WORDS - CounterSet::TAIL, [])?;
        self.set(Id::HEADER, field!(Header.last_counter_set), end.last_counter_set);
        Some(end.last_counter_set)
    }

    fn append_at<R: Record>(
        &self,
        end: &mut End,
        record: R,
        tail_words: usize,
        tail: impl IntoIterator<Item = u64>,
    ) -> Option<Id> {
        let (at, words) = (end.used_words, (R::TAIL + tail_words).next_multiple_of(LINE_WORDS));
        if (at + words) * 8 > end.backed_bytes {
            let wanted = ((at + words) * 8).next_multiple_of(GROWTH_BYTES);
            if self.grow(wanted).is_none() {
                self.note(Note::NoRoom, None);
                return None;
            }
            end.backed_bytes = wanted;
        }
        self.mapping.store(at, u64::from(R::KIND) | (words as u64) << 32);
        self.mapping.store(at + 1, record);
        for (index, word) in tail.into_iter().enumerate() {
            self.mapping.store(at + R::TAIL + index, word);
        }
        end.used_words += words;
        self.set(Id::HEADER, field!(Header.used_words), end.used_words as u64);
        Some(Id((at / LINE_WORDS) as u64))
    }

    /// The file is opened anew, because the program may close any descriptor that is kept.
    fn grow(&self, bytes: usize) -> Option<()> {
        let open = |path: job::Path| path.open(OFlags::RDWR).ok();
        let file = job::folders(self.jobs).filter_map(|folder| folder.path(self.token)).find_map(open)?;
        mapping::reserve(&file, Some(bytes).filter(|&bytes| bytes <= MAX_FILE_BYTES)?)?;
        self.mapping.open_up(bytes).map(drop)
    }

    /// `field` comes from [`field!`](crate::field).
    pub fn set<T: Pod>(&self, record: Id, field: usize, value: T) {
        self.mapping.store(record.word() + field, value);
    }

    pub fn get<T: Pod>(&self, record: Id, field: usize) -> T {
        self.mapping.load(record.word() + field)
    }

    /// Only the first subject of each kind of note is kept.
    #[cold]
    pub fn note(&self, note: Note, subject: Option<&[u8]>) {
        let field = field!(Header.notes) + note as usize;
        if self.get::<Id>(Id::HEADER, field) == Id::NONE {
            self.set(Id::HEADER, field, subject.and_then(|subject| self.text(subject)).unwrap_or(NOTED));
        }
    }

    /// Rewrites a value whose first word is never 0. That word is 0 meanwhile, so a reader can tell half from whole.
    pub fn rewrite<T: Pod>(&self, record: Id, field: usize, value: T) {
        self.mapping.rewrite(record.word() + field, value);
    }
}

fn create_file(path: &job::Path) -> Option<rustix::fd::OwnedFd> {
    path.open(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL).ok()
}

/// Shares a stats file with an outer job. Its lock comes first, so that a reader never takes the process for ended.
fn link_into(folder: job::Folder, stats: &job::Path, token: Token) -> Option<()> {
    let lock = create_file(&folder.lock_path(token)?)?;
    retry(|| fs::flock(&lock, FlockOperation::NonBlockingLockExclusive)).ok()?;
    // The mapping holds the lock, and is never touched.
    Mapping::new(&lock, size_of::<u64>())?;
    let link = folder.path(token)?;
    retry(|| fs::link(stats.as_c_str(), link.as_c_str())).ok()
}
