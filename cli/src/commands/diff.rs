//! `gpualloc diff`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use gpualloc_report as report;
use gpualloc_report::diff::Diff;
use gpualloc_report::gates::AllowedIncrease;
use gpualloc_report::render;
use gpualloc_report::text::json_indented;

use crate::commands::gates;
use crate::exit::Status;
use crate::system::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier report: of another run, or of the same one, saved by `stats -o`
    old: PathBuf,
    /// The later report; - is standard input
    new: PathBuf,
    /// Print every change as JSON
    #[arg(long)]
    json: bool,
    /// Fail if a peak grew by more than this, or between two moments of one run, what is held
    #[arg(long, value_name = "SIZE|N%")]
    max_growth: Option<AllowedIncrease>,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    if args.old == Path::new("-") && args.new == args.old {
        return Err(Status::Usage.because("only one of the two reports can come from standard input"));
    }
    let (old, new) = (report::read(&args.old)?, report::read(&args.new)?);
    let diff = Diff::between(&old, &new);
    let text = if args.json {
        json_indented(&diff)?
    } else {
        render::diff::render(&old, &new, &diff, terminal::stdout_style())
    };
    let printed = io::stdout().write_all(text.as_bytes());
    let broken = args.max_growth.and_then(|growth| growth.check(&old, &new, &diff));
    gates::conclude(broken.as_slice(), printed)
}
