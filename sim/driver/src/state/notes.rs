//! Writes a note for the CLI about what this process did that the simulator gets wrong.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Mutex;

use super::{device, lock};

const MAX_NOTES: usize = 256;

static WRITTEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A note is a kind, which cli/src/simulate/notes.rs explains, and perhaps a space and a place in the program.
pub fn write(note: &str) {
    let Ok(driver) = device::driver() else { return };
    let mut written = lock(&WRITTEN);
    if written.contains(note) || (written.len() >= MAX_NOTES && note.contains(' ')) {
        return;
    }
    // The first note replaces those of an earlier process with this PID.
    let is_first = written.is_empty();
    let path = driver.machine.folder().join(format!("notes-{}", std::process::id()));
    let file = OpenOptions::new().create(true).write(true).truncate(is_first).append(!is_first).open(path);
    let _ = file.and_then(|mut file| file.write_all(format!("{}\n", note.replace('\n', " ")).as_bytes()));
    written.insert(note.to_owned());
}
