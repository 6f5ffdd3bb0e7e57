//! Writes a note for the CLI about what this process did that the simulator gets wrong.

use std::collections::BTreeSet;
use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Mutex;

use gpualloc_sim_machine::Machine;

use super::lock;

const MAX_NOTES: usize = 256;

static WRITTEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A note is a kind, which cli/src/simulate/notes.rs explains, and perhaps a space and a place in the program.
pub fn write(note: &str) {
    let mut written = lock(&WRITTEN);
    if written.contains(note) || (written.len() >= MAX_NOTES && note.contains(' ')) {
        return;
    }
    // A call can be refused before the driver has started.
    let Some((machine, run)) = Machine::find().zip(env::var("GPUALLOC_SIM_RUN").ok()) else { return };
    let file = OpenOptions::new().create(true).append(true).open(machine.folder().join(format!("notes-{run}")));
    let line = format!("{} {}\n", std::process::id(), note.replace('\n', " "));
    let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    written.insert(note.to_owned());
}

/// For a forked child that goes on in its parent's place.
pub fn take_over() {
    let inherited = std::mem::take(&mut *lock(&WRITTEN));
    inherited.iter().for_each(|note| write(note));
}
