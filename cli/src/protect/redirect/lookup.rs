//! Follows a path as the kernel would, but through the program's view of the files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;

use super::view::{Source, View};
use crate::protect::places::is_kernels;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

pub struct Found {
    /// Absolute, with no link or `..` before its last part. There may be nothing there.
    pub path: PathBuf,
    /// The kernel would come to the same file, since the way there touches nothing in the layer.
    pub is_plain: bool,
}

/// None if it leads to the kernel's own files, whose meaning depends on who asks.
///
/// `start` is where a relative path begins, as `/proc` names it.
pub fn find(view: &View, start: &Path, path: &Path, follows_last: bool) -> io::Result<Option<Found>> {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut pending, mut links) = (parts(path), 0);
    let in_layer = view.layer.name_of(start);
    let is_plain = in_layer.is_none() && view.source(start) != Source::Layer;
    let mut found = Found { path: in_layer.unwrap_or_else(|| start.to_owned()), is_plain };
    while let Some(part) = pending.pop() {
        match part.as_encoded_bytes() {
            b"." => continue,
            b".." => drop(found.path.pop()),
            _ => found.path.push(part),
        }
        // A program learns such paths from /proc, and a script that it has written gets one as its own name.
        if found.path == view.layer.root() {
            found = Found { path: "/".into(), is_plain: false };
        }
        if is_kernels(&found.path) && found.path != Path::new("/dev") {
            let is_null = found.path == Path::new("/dev/null") && pending.is_empty();
            return Ok((is_null && !found.is_plain).then_some(found));
        }
        found.is_plain &= view.source(&found.path) != Source::Layer;
        match fs::read_link(view.locate(&found.path)) {
            Ok(_) if pending.is_empty() && !follows_last => {}
            Ok(_) if links == MOST_LINKS => return Err(Errno::LOOP.into()),
            Ok(target) => {
                links += 1;
                found.path.pop();
                pending.extend(parts(&target));
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound && pending.is_empty() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(Some(found))
}
