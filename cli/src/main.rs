//! The `gpualloc` command.

mod choice;
mod cli;
mod commands;
mod doctor;
mod embedded;
mod exit;
mod folders;
mod gates;
mod job;
mod launch;
mod metrics;
mod nvml;
mod output;
mod pids;
mod queue;
mod report;
mod simulate;
mod survey;
mod text;
mod top;
mod units;
mod users;

use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == launch::witness::NAME) {
        return launch::witness::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == launch::fallback::NAME.to_bytes()) {
        return exit::conclude(launch::fallback::wait());
    }
    exit::conclude(cli::parse().and_then(cli::Command::execute))
}
