//! `gpualloc report`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::output::{Style, summary};
use crate::report;

#[derive(clap::Args)]
pub struct Args {
    /// A report saved by `run -o` or `stats -o`; - is standard input
    file: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let report = report::read(&args.file)?;
    let text = if args.json { report::to_json(&report) } else { summary::render(&report, Style::for_stdout()).into() };
    io::stdout().write_all(&text)?;
    Ok(ExitCode::SUCCESS)
}
