//! Exit statuses, and how an error becomes one line and a status.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use gpualloc_report::text;

/// The statuses that are gpualloc's own. Any error that names none is `Failed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Usage = 2,
    GateBroken = 123,
    NoGpuFits = 124,
    Failed = 125,
    CannotExecute = 126,
    NotFound = 127,
}

impl Status {
    /// An error that ends gpualloc with this status.
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Refusal { status: self, message: message.into() }.into()
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug)]
struct Refusal {
    status: Status,
    message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// Prints one line on stderr. Unlike `eprintln!` it survives a closed terminal.
pub fn say(message: impl fmt::Display) {
    let line = format!("gpualloc: {}\n", text::printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

pub fn conclude(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        // `gpualloc report … | head` is not a failure.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        say(format_args!("{error:#}"));
        error.downcast_ref::<Refusal>().map_or(Status::Failed, |refusal| refusal.status).into()
    })
}
