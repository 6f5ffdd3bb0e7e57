//! The `gpualloc` command.

mod commands;
mod doctor;
mod embedded;
mod exit;
mod fit;
mod machine;
mod protect;
mod simulate;
mod system;
mod track;
mod units;

use std::process::ExitCode;

use commands::arguments;
use track::launch;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == launch::witness::NAME) {
        return launch::witness::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == launch::fallback::NAME.to_bytes()) {
        return exit::conclude(launch::only_wait());
    }
    if std::env::args_os().next().is_some_and(|name| name == gpualloc_sim_cudnn::ANSWERER) {
        return simulate::cudnn::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    exit::conclude(arguments::parse().and_then(arguments::Command::execute))
}
