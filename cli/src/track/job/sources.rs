//! The text of the user's lines. A file that has changed since the program loaded it gives none, not the wrong one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use gpualloc_report::Frame;
use gpualloc_report::sites::is_users;
use gpualloc_stats::read;
use jiff::Timestamp;

use super::symbols::library_name;

const LARGEST_FILE_BYTES: u64 = 4 << 20;
const MOST_LINE_CHARACTERS: usize = 160;

/// A file and, if it was compiled, the library that it went into.
type Key = (String, Option<String>);

/// Reads each file once. It must not outlive one conversion, since a later process may load a later version.
pub struct Sources {
    job_started_at: Timestamp,
    lines: RefCell<HashMap<Key, Vec<String>>>,
}

impl Sources {
    pub fn new(job_started_at: Timestamp) -> Self {
        Self { job_started_at, lines: RefCell::default() }
    }

    /// `stack` is what the `frames` were named from.
    pub fn add_text(&self, frames: &mut [Frame], stack: &[read::Frame]) {
        let mut known = self.lines.borrow_mut();
        for frame in frames.iter_mut().filter(|frame| is_users(frame)) {
            let Some((file, number)) = frame.file.as_ref().zip(frame.line) else { continue };
            let read = || lines(file.as_ref(), self.loaded_at(frame, stack)?);
            let lines =
                known.entry((file.clone(), frame.library.clone())).or_insert_with(|| read().unwrap_or_default());
            let line = (number as usize).checked_sub(1).and_then(|index| lines.get(index));
            frame.text = line.filter(|line| !line.is_empty()).cloned();
        }
    }

    /// A time by which the frame's file had the content that runs: the build for native code, else the job's start.
    fn loaded_at(&self, frame: &Frame, stack: &[read::Frame]) -> Option<Timestamp> {
        let Some(name) = &frame.library else { return Some(self.job_started_at) };
        let built = stack.iter().find_map(|raw| match raw {
            read::Frame::Native { library, .. } if library_name(library) == *name => Some(&library.path),
            _ => None,
        });
        fs::metadata(built?).ok()?.modified().ok()?.try_into().ok()
    }
}

/// A relative path is of no use, since the program's working folder is not known.
fn lines(path: &Path, loaded_at: Timestamp) -> Option<Vec<String>> {
    if !path.is_absolute() || !path.is_file() || fs::metadata(path).ok()?.len() > LARGEST_FILE_BYTES {
        return None;
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut bytes = Vec::new();
    (&file).take(LARGEST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    // Unlike the time of modification, this also moves when a file is replaced by an older one.
    let found = file.metadata().ok()?;
    let is_unchanged = Timestamp::new(found.ctime(), found.ctime_nsec() as i32).ok()? <= loaded_at;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    is_unchanged.then(|| text.split(['\n', '\r']).map(shortened).collect())
}

pub fn shortened(line: &str) -> String {
    line.trim_start_matches('\u{feff}').trim().chars().take(MOST_LINE_CHARACTERS).collect()
}
