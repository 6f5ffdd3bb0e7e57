//! Shows that a claim exists while its file is gone: each holder also locks one byte of the folder itself.
//!
//! A mark says nothing about the claim. It only makes a reader wait until the holder has written a new file.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use super::locks;

/// The byte that stands for a file. A request's files all share the number before the last dash of their names.
pub fn of_name(name: &str) -> Option<i64> {
    i64::from_str_radix(name.rsplit('-').nth(1)?, 16).ok().filter(|&mark| mark < i64::MAX)
}

/// It lasts until `folder` is closed. A file system that cannot lock a folder does without.
pub fn set(folder: &OwnedFd, mark: i64) {
    let _ = locks::take(folder, libc::F_RDLCK, (mark, 1));
}

/// A mark that is not among `known`, if there is one.
pub fn other_than(folder: &OwnedFd, known: &BTreeSet<i64>) -> Option<i64> {
    let starts = [0].into_iter().chain(known.iter().map(|mark| mark + 1));
    let gaps = starts.zip(known.iter().copied().chain([i64::MAX])).filter(|(start, end)| start < end);
    let mut found =
        gaps.filter_map(|(start, end)| locks::in_the_way(folder, libc::F_WRLCK, (start, end - start)).ok()?);
    let is_mark = |lock: &libc::flock| i32::from(lock.l_type) == libc::F_RDLCK && lock.l_len == 1;
    found.find(is_mark).map(|lock| lock.l_start)
}
