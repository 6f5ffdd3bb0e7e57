//! The list of commands. Each declares its own flags beside its code, in `commands/`.

use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::commands;
use crate::exit::Status;

/// See how much GPU memory a program really uses, with no change to it.
#[derive(Parser)]
#[command(name = "gpualloc", version, after_help = "Start with: gpualloc run -- python train.py")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Only the chosen command's flags are built, which shortens every start.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a program under the tracker, and say how much GPU memory it used
    Run(commands::run::Args),
    /// Find out with no GPU whether a program fits on a card, and with what batch size
    Fit(commands::fit::Args),
    /// Show your tracked jobs as they are now
    Stats(commands::stats::Args),
    /// Show saved reports again, several as one job
    Report(commands::report::Args),
    /// Show what changed between two saved reports
    Diff(commands::diff::Args),
    /// Show every GPU of the machine and who uses it
    Devices(commands::devices::Args),
    /// Watch the GPUs full-screen, and look into tracked jobs
    Top(commands::top::Args),
    /// Print the GPUs that best fit a request
    Pick(commands::pick::Args),
    /// Show who holds a claim on a GPU, and who waits for one
    Queue(commands::queue::Args),
    /// Print or serve metrics for Prometheus
    Metrics(commands::metrics::Args),
    /// Check on this machine's driver that tracking works and counts right
    Doctor(commands::doctor::Args),
    /// Print completions for a shell
    Completions(commands::completions::Args),
    #[command(name = crate::machine::choice::visible::COMMAND, hide = true)]
    CudaOrder,
    #[command(name = crate::doctor::probe::COMMAND, hide = true)]
    DoctorProbe,
}

impl Command {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => commands::run::execute(args),
            Self::Fit(args) => commands::fit::execute(args),
            Self::Stats(args) => commands::stats::execute(args),
            Self::Report(args) => commands::report::execute(args),
            Self::Diff(args) => commands::diff::execute(args),
            Self::Devices(args) => commands::devices::execute(args),
            Self::Top(args) => commands::top::execute(args),
            Self::Pick(args) => commands::pick::execute(args),
            Self::Queue(args) => commands::queue::execute(args),
            Self::Metrics(args) => commands::metrics::execute(args),
            Self::Doctor(args) => commands::doctor::execute(args),
            Self::DoctorProbe => crate::doctor::probe::execute(),
            Self::Completions(args) => commands::completions::execute(args),
            Self::CudaOrder => crate::machine::choice::visible::print_order(),
        }
    }
}

pub fn parse() -> Result<Command> {
    match Cli::try_parse() {
        Ok(cli) => Ok(cli.command),
        Err(error) if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        Err(error) => Err(Status::Usage.because(one_line(&error))),
    }
}

/// Clap's message and tips without its usage block, which would bury the cause in a job's log.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs: Vec<String> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .filter(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more information"))
        .map(|paragraph| paragraph.lines().map(str::trim).collect::<Vec<_>>().join(" "))
        .collect();
    format!("{} (see --help)", paragraphs.join("; "))
}
