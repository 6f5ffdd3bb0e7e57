//! Keeps an output from replacing a file that is not an earlier output of its kind, such as the program's own source.

use std::fs;
use std::path::Path;

use anyhow::Result;
use gpualloc_report::Output;

use crate::exit::Status;
use crate::system::Destination;

/// Checks that `path` can be written, and that nothing but an earlier `output` would be lost.
pub fn prepare(path: &Path, output: Output) -> Result<Destination> {
    let destination = Destination::prepare(path)?;
    if destination.is_stream() || !fs::metadata(path).is_ok_and(|found| found.len() > 0) {
        return Ok(destination);
    }
    let what = match Output::saved_at(path) {
        Some(found) if found == output => return Ok(destination),
        Some(found) => format!("is {found}"),
        None => format!("is not {output} of gpualloc's"),
    };
    let message = format!("{} {what}, and would be lost; name another file, or delete it first", path.display());
    Err(Status::Usage.because(message))
}
