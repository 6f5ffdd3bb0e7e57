//! What the user must be told while the program runs: a refused host, a large copy, a download.
//!
//! They are lines in a file, since they come from the program's processes too, whose output may be hidden.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use gpualloc_report::text::printable;

/// sim/preload/src/network.rs and sim/python/gpualloc_sim/weights.py have the same name.
const FILE: &str = "notices";
/// A program may try every host of a cluster.
const MOST_SHOWN: usize = 40;

#[derive(Clone)]
pub struct Notices(PathBuf);

impl Notices {
    pub fn create(folder: &Path) -> io::Result<(Self, Unread)> {
        let path = folder.join(FILE);
        let file = BufReader::new(File::create_new(&path)?);
        Ok((Self(path), Unread { file, line: Vec::new(), shown: HashSet::new() }))
    }

    pub fn add(&self, message: impl Display) {
        let line = format!("{}\n", printable(&message.to_string()));
        let _ = File::options().append(true).open(&self.0).and_then(|mut file| file.write_all(line.as_bytes()));
    }
}

pub struct Unread {
    file: BufReader<File>,
    /// As much of the next one as has been written.
    line: Vec<u8>,
    shown: HashSet<Vec<u8>>,
}

impl Unread {
    /// Each message is given once, however often it was added.
    pub fn take(&mut self) -> Vec<String> {
        let mut new = Vec::new();
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.pop_if(|last| *last == b'\n').is_some() {
            let line = std::mem::take(&mut self.line);
            if self.shown.len() < MOST_SHOWN && self.shown.insert(line.clone()) {
                new.push(String::from_utf8_lossy(&line).into_owned());
            }
        }
        new
    }
}
