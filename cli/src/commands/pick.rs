//! `gpualloc pick`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::choice::{Choice, visible};
use crate::exit::say;
use crate::nvml::Card;
use crate::simulate::{self, Machine};

#[derive(clap::Args)]
pub struct Args {
    /// How to name the GPUs
    #[arg(long, ignore_case = true, default_value = "uuid")]
    format: Format,

    #[command(flatten)]
    simulate: simulate::Flag,

    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Format {
    /// Right in CUDA_VISIBLE_DEVICES, whatever CUDA's order is
    Uuid,
    /// The number that nvidia-smi shows. A MIG slice has none, and keeps its UUID
    Index,
    /// The N of cuda:N in a program that is started with this environment
    Ordinal,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let machine = args.simulate.machine()?;
    let chosen = args.choice.pick(machine.as_ref())?;
    let names = names(&chosen, args.format, machine.as_ref())?;
    if let Some(machine) = machine {
        say(format_args!("these GPUs are simulated ({machine})"));
    }
    writeln!(io::stdout(), "{}", names.join(","))?;
    Ok(ExitCode::SUCCESS)
}

fn names(chosen: &[Card], format: Format, machine: Option<&Machine>) -> Result<Vec<String>> {
    let uuid = |card: &Card| card.uuid.clone().unwrap_or_default();
    match format {
        Format::Uuid => Ok(chosen.iter().map(|card| uuid(card).0).collect()),
        Format::Index => Ok(chosen.iter().map(|c| if c.slice.is_some() { uuid(c).0 } else { c.label() }).collect()),
        Format::Ordinal => {
            let order = visible::in_cuda_order(machine, chosen).context("cannot ask CUDA for its order")?;
            let ordinal = |card| {
                let found = order.iter().position(|visible| *visible == uuid(card));
                let missing = || format!("CUDA has no number for {}; put it in CUDA_VISIBLE_DEVICES", uuid(card));
                Ok(found.with_context(missing)?.to_string())
            };
            chosen.iter().map(ordinal).collect()
        }
    }
}
