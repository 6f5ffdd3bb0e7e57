//! A hidden command through which gpualloc asks the driver for its devices, in a process of its own.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::machine::choice::visible;

pub fn execute() -> Result<ExitCode> {
    for uuid in visible::ask_driver()? {
        writeln!(io::stdout(), "{uuid}")?;
    }
    Ok(ExitCode::SUCCESS)
}
