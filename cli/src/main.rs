//! The `gpualloc` command.
#![allow(dead_code)]

mod choice;
mod cli;
mod commands;
mod embedded;
mod exit;
mod folders;
mod gates;
mod nvml;
mod output;
mod pids;
mod queue;
mod report;
mod simulate;
mod text;
mod units;
mod users;

use std::process::ExitCode;

fn main() -> ExitCode {
    exit::conclude(cli::parse().and_then(cli::Command::execute))
}
