//! `gpualloc pick`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use gpualloc_report::Uuid;
use serde_json::json;

use crate::exit::say;
use crate::machine::choice::{Choice, visible};
use crate::machine::nvml::Card;
use crate::simulate;
use crate::simulate::Machine;

#[derive(clap::Args)]
pub struct Args {
    /// How to name the GPUs
    #[arg(long, ignore_case = true, default_value = "uuid")]
    format: Format,

    /// Print JSON, with all three names of each GPU
    #[arg(long, conflicts_with = "format")]
    json: bool,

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
    let line = if args.json {
        json(&chosen, machine.as_ref())
    } else {
        names(&chosen, args.format, machine.as_ref())?.join(",")
    };
    if let Some(machine) = machine {
        say(format_args!("these GPUs are simulated ({machine})"));
    }
    writeln!(io::stdout(), "{line}")?;
    Ok(ExitCode::SUCCESS)
}

fn json(chosen: &[Card], machine: Option<&Machine>) -> String {
    let order = visible::in_cuda_order(machine, chosen).unwrap_or_default();
    let device = |card: &Card| json!({"index": card.index, "uuid": card.uuid, "ordinal": ordinal(card, &order)});
    json!({"simulated": machine.is_some(), "devices": chosen.iter().map(device).collect::<Vec<_>>()}).to_string()
}

fn names(chosen: &[Card], format: Format, machine: Option<&Machine>) -> Result<Vec<String>> {
    let uuid = |card: &Card| card.uuid.clone().unwrap_or_default().0;
    match format {
        Format::Uuid => Ok(chosen.iter().map(uuid).collect()),
        Format::Index => Ok(chosen.iter().map(|c| if c.slice.is_some() { uuid(c) } else { c.label() }).collect()),
        Format::Ordinal => {
            let order = visible::in_cuda_order(machine, chosen).context("cannot ask CUDA for its order")?;
            let number = |card| {
                let missing = || format!("CUDA has no number for {}; put it in CUDA_VISIBLE_DEVICES", uuid(card));
                Ok(ordinal(card, &order).with_context(missing)?.to_string())
            };
            chosen.iter().map(number).collect()
        }
    }
}

fn ordinal(card: &Card, order: &[Uuid]) -> Option<usize> {
    order.iter().position(|uuid| card.uuid.as_ref() == Some(uuid))
}
