//! The `gpualloc` command.
#![allow(dead_code)]

mod cli;
mod commands;
mod embedded;
mod exit;
mod folders;
mod nvml;
mod output;
mod report;
mod simulate;
mod text;
mod units;

use std::process::ExitCode;

fn main() -> ExitCode {
    exit::conclude(cli::parse().and_then(cli::Command::execute))
}
