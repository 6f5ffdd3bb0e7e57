//! `gpualloc top`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::exit::Status;
use crate::machine::survey::Surveyor;
use crate::machine::top;
use crate::simulate;
use crate::system::terminal;
use crate::track::job;
use crate::units::parse_interval;

#[derive(clap::Args)]
pub struct Args {
    /// The time between two readings
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval, default_value = "1")]
    interval: Duration,

    #[command(flatten)]
    simulate: simulate::Flag,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let surveyor = Surveyor::new(args.simulate.machine()?.as_ref(), false, job::reports_on)?;
    if !io::stdout().is_terminal() || terminal::is_dumb() {
        return Err(Status::Usage.because("top needs a terminal; for a pipe or a log, use gpualloc devices --watch 1"));
    }
    top::show(surveyor, args.interval)?;
    Ok(ExitCode::SUCCESS)
}
