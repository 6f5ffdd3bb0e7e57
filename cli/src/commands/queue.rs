//! `gpualloc queue`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use gpualloc_report::text::json_indented;

use crate::machine::nvml::Nvml;
use crate::machine::queue::{Listing, Queue};
use crate::simulate;
use crate::system::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    simulate: simulate::Flag,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let machine = args.simulate.machine()?;
    let nvml = Nvml::of(machine.as_ref())?;
    let entries = Queue::of(machine.as_ref()).entries()?;
    let listing = Listing::of(&entries, &nvml.cards()?, machine.is_some());
    let text = if args.json { json_indented(&listing)? } else { listing.text(terminal::stdout_style()) };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
