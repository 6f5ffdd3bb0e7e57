//! `gpualloc doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use gpualloc_report::text::json_line;

use crate::exit::Status;
use crate::system::terminal;
use crate::{doctor, exit, simulate};

#[derive(clap::Args)]
pub struct Args {
    /// Print the checks and the verdict as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    simulate: simulate::Flag,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let diagnosis = doctor::examine(args.simulate.machine()?);
    let text = match args.json {
        true => json_line(&diagnosis)?,
        false => doctor::render(&diagnosis, terminal::stdout_style()),
    };
    io::stdout().write_all(text.as_bytes())?;
    diagnosis.problem.iter().for_each(exit::say);
    Ok(if diagnosis.ok { ExitCode::SUCCESS } else { Status::Failed.into() })
}
