//! Messages between ranks: a file for each, in the machine's folder. Sending never waits, and nothing listens.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, thread};

use gpualloc_sim_machine::Machine;

use crate::device::Values;
use crate::errors::{Error, Outcome};

const FIRST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(5);

fn path(name: &str) -> Outcome<PathBuf> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| Machine::find().map(|machine| machine.folder().to_owned()));
    Ok(folder.as_ref().ok_or(Error::NoFolder)?.join(format!("nccl-{name}")))
}

pub fn send(name: &str, values: &Values) -> Outcome {
    let path = path(name)?;
    let draft = path.with_extension("draft");
    let content = [&values.bytes[..], &[values.exact.into()]].concat();
    fs::write(&draft, content).and_then(|()| fs::rename(draft, path)).or(Err(Error::NoFolder))
}

/// Waits for as long as the message `may_come`.
pub fn receive(name: &str, may_come: impl Fn() -> bool) -> Outcome<Values> {
    let (path, mut pause) = (path(name)?, FIRST_PAUSE);
    loop {
        // Asked first, since a rank may send and then end at once.
        let is_last_look = !may_come();
        if let Some(values) = take(&path) {
            return Ok(values);
        }
        if is_last_look {
            return Err(Error::PeerEnded);
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn take(path: &Path) -> Option<Values> {
    let mut bytes = fs::read(path).ok()?;
    let _ = fs::remove_file(path);
    Some(Values { exact: bytes.pop()? == 1, bytes })
}
