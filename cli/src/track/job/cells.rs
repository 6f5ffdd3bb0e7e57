//! Names a notebook's frames by cell. IPython compiles each cell under a made-up file name, and
//! python/gpualloc/_cells.py leaves its number and source in the job's folder.

use std::cell::RefCell;
use std::collections::HashMap;

use gpualloc_report::Frame;

use super::Folder;
use super::sources::shortened;

const MOST_CELL_BYTES: u64 = 1 << 20;

/// It must not outlive one conversion, since a cell that is run again gets a new number.
pub struct Cells<'a> {
    folder: Option<&'a Folder>,
    /// By made-up file name: what the cell is called, and its lines.
    known: RefCell<HashMap<String, (String, Vec<String>)>>,
}

impl<'a> Cells<'a> {
    pub fn new(folder: Option<&'a Folder>) -> Self {
        Self { folder, known: RefCell::default() }
    }

    pub fn name(&self, frames: &mut [Frame]) {
        let mut known = self.known.borrow_mut();
        for frame in frames {
            let Some((file, fallback)) = frame.file.as_ref().and_then(|file| Some((file, plain_name(file)?))) else {
                continue;
            };
            let (name, lines) =
                known.entry(file.clone()).or_insert_with(|| self.read(file).unwrap_or((fallback, vec![])));
            let line = frame.line.and_then(|number| lines.get((number as usize).checked_sub(1)?));
            (frame.file, frame.text) = (Some(name.clone()), line.filter(|line| !line.is_empty()).cloned());
        }
    }

    fn read(&self, file: &str) -> Option<(String, Vec<String>)> {
        let mut parts: Vec<&str> = file.rsplit('/').take(2).chain(["cell"]).collect();
        parts.reverse();
        let record = self.folder?.read(&parts.join("-"), MOST_CELL_BYTES).ok()?;
        let record = String::from_utf8_lossy(&record);
        let mut lines = record.lines();
        Some((numbered(lines.next()?)?, lines.map(shortened).collect()))
    }
}

/// As IPython's own tracebacks say it.
fn numbered(number: &str) -> Option<String> {
    number.parse::<u64>().ok().map(|number| format!("Cell In[{number}]"))
}

/// What the file's name alone tells. None if it is no cell's.
fn plain_name(file: &str) -> Option<String> {
    if let Some(rest) = file.strip_prefix("<ipython-input-") {
        return numbered(rest.split_once('-')?.0);
    }
    let (_, rest) = file.strip_suffix(".py")?.rsplit_once("/ipykernel_")?;
    let (pid, hash) = rest.split_once('/')?;
    [pid, hash].iter().all(|number| number.parse::<u64>().is_ok()).then(|| format!("unnumbered cell {hash}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_record_a_cell_is_still_called_one() {
        assert_eq!(plain_name("<ipython-input-12-0a1b2c>").unwrap(), "Cell In[12]");
        assert_eq!(plain_name("/tmp/ipykernel_77/2400772262.py").unwrap(), "unnumbered cell 2400772262");
        assert_eq!(
            ["/env/ipykernel_launcher.py", "/ipykernel_1/train.py", "12.py"].map(plain_name),
            [None, None, None]
        );
    }
}
