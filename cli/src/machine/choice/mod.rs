//! Chooses GPUs: the flags, and the way from them to a claim.

mod availability;
mod claim;
mod plan;
#[cfg(test)]
mod tests;
pub mod visible;
mod wait;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
pub use claim::Claim;
use gpualloc_report::text::Size;
use plan::{Request, Strategy};
use wait::Wait;

use crate::exit::Status;
use crate::machine::nvml::{Card, Nvml};
use crate::machine::queue::{Demand, Queue, Record, Ticket};
use crate::simulate::Machine;
use crate::system::pids;
use crate::units::{Need, parse_duration};

const HEADING: &str = "Choosing GPUs";

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[group(skip)]
pub struct Choice {
    /// How many GPUs to choose [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), help_heading = HEADING)]
    gpus: Option<u16>,

    /// What must be free on each, claims counted. Include the CUDA context. JAX takes 75% by default
    #[arg(long, value_name = "SIZE|N%", help_heading = HEADING)]
    need: Option<Need>,

    /// Prefer GPUs that use no more than this; with --wait, wait for one
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    max_used: Option<Size>,

    /// How to choose among those that fit [default: greedy]
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    strategy: Option<Strategy>,

    /// Queue until the choice can be met, or for at most 90s, 10m, 2h…
    #[arg(long, value_name = "DURATION", require_equals = true, value_parser = parse_duration, help_heading = HEADING)]
    wait: Option<Option<Duration>>,
}

impl Choice {
    /// Catches `--wait 10m`, which would otherwise look for a program called 10m.
    pub fn check_command(&self, command: &[OsString]) -> Result<()> {
        match command.first().and_then(|word| word.to_str()) {
            Some(limit) if self.wait == Some(None) && parse_duration(limit).is_ok() => {
                Err(Status::Usage.because(format!("to limit the wait, write --wait={limit}")))
            }
            _ => Ok(()),
        }
    }

    /// Chooses and claims GPUs for `command`, if any of the flags was given.
    pub fn acquire(&self, machine: Option<&Machine>, command: &[OsString]) -> Result<Option<Claim>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let program = command.first().map(|word| pids::program_name(&word.to_string_lossy()));
        let mut wait = self.start_wait(machine, program.unwrap_or_default())?;
        let chosen = wait.take()?;
        Claim::new(wait.nvml, wait.ticket, &chosen).map(Some)
    }

    /// Chooses GPUs, best first, and claims nothing.
    pub fn pick(&self, machine: Option<&Machine>) -> Result<Vec<Card>> {
        self.start_wait(machine, "gpualloc pick".to_owned())?.choose()
    }

    fn start_wait(&self, machine: Option<&Machine>, program: String) -> Result<Wait> {
        let demand = Demand {
            gpus: self.gpus.map_or(1, usize::from),
            need: self.need,
            max_used_bytes: self.max_used.map(|Size(bytes)| bytes),
        };
        let ticket = Ticket::new(Queue::of(machine), Record::arriving(program, demand));
        let nvml = Nvml::of(machine)?;
        let request = Request {
            demand,
            strategy: self.strategy.unwrap_or_default(),
            waits: self.wait.is_some(),
            mask: visible::mask(machine, &nvml.cards()?)?,
            simulated: machine.is_some(),
        };
        let timeout = self.wait.map_or(Duration::ZERO, |limit| limit.unwrap_or(Duration::MAX));
        Ok(Wait { nvml, ticket, request, timeout })
    }
}
