//! Runs a probe under the tracker, and compares what it asked for with what the tracker, CUDA and NVML each saw.

mod diagnosis;
pub mod probe;
mod table;
mod trials;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use crossbeam_channel::{RecvTimeoutError, unbounded};
use diagnosis::{Check, Device, Diagnosis, Reading};
use gpualloc_report::Report;
use probe::Message;
pub use table::render;

use crate::machine::nvml::Nvml;
use crate::simulate::Machine;
use crate::track::job::{Description, Detail, Monitor};
use crate::track::launch;
use crate::track::launch::Tracking;

/// Starting CUDA on a large machine with no persistence daemon can take a minute.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn examine(machine: Option<Machine>) -> Diagnosis {
    let mut diagnosis = Diagnosis { simulated: machine.is_some(), ..Diagnosis::default() };
    diagnosis.problem = run_probe(machine, &mut diagnosis).err().map(|error| format!("{error:#}"));
    diagnosis.conclude()
}

fn run_probe(machine: Option<Machine>, diagnosis: &mut Diagnosis) -> Result<()> {
    let words = [env::current_exe()?.into(), probe::COMMAND.into()];
    let description = Description::starting_now(&words, machine.is_some());
    let tracking = Tracking::prepare(&description, launch::Recording::Categories)?;
    // Nothing here answers `gpualloc stats`, which must not be left waiting.
    drop(tracking.folder.take_listener());
    let simulation = machine.as_ref().map(Machine::simulation);
    let mut command = launch::command(&words, Some(&tracking), simulation.as_ref());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start the probe")?;
    let nvml = Nvml::of(machine.as_ref()).ok();
    let mut monitor = Monitor::new(description, Some(tracking.folder.clone()), simulation);

    let outcome = follow(&mut child, &mut monitor, nvml.as_ref(), diagnosis);
    let _ = child.kill();
    let status = child.wait()?;
    ensure!(outcome?, "the probe ended early ({status})");
    let report = monitor.report(Detail::Totals, None);
    let warnings: Vec<&str> = report.warnings.iter().map(|warning| warning.message.as_str()).collect();
    ensure!(report.complete, "the tracker missed something: {}", warnings.join("; "));
    diagnosis.devices =
        report.devices.into_iter().map(|device| Device { uuid: device.uuid, name: device.name }).collect();
    Ok(())
}

/// Gives whether the probe came to its end.
fn follow(child: &mut Child, monitor: &mut Monitor, nvml: Option<&Nvml>, diagnosis: &mut Diagnosis) -> Result<bool> {
    let (mut go_on, output) = child.stdin.take().zip(child.stdout.take()).context("the probe has no pipes")?;
    let (sender, messages) = unbounded();
    // A library that the user preloads may print too.
    let lines = BufReader::new(output).lines().map_while(Result::ok);
    thread::spawn(move || {
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|message| sender.send(message))
    });

    let mut readings = Vec::new();
    loop {
        match messages.recv_timeout(PATIENCE) {
            Ok(Message::Started { cuda_version }) => diagnosis.cuda_version = Some(cuda_version),
            Ok(Message::Paused { ordinal, free_bytes }) => {
                readings.push(read(&monitor.report(Detail::Totals, None), nvml, ordinal, free_bytes));
                go_on.write_all(b"\n").context("the probe ended early")?;
            }
            Ok(Message::Tried(attempt)) => diagnosis.checks.push(Check::of(attempt, &std::mem::take(&mut readings))),
            Ok(Message::Ended(problem)) => return problem.map_or(Ok(true), |problem| bail!(problem)),
            Err(RecvTimeoutError::Timeout) => bail!("the driver does not answer; see whether nvidia-smi works"),
            Err(RecvTimeoutError::Disconnected) => return Ok(false),
        }
    }
}

fn read(report: &Report, nvml: Option<&Nvml>, ordinal: u32, free_bytes: Option<u64>) -> Reading {
    let process = report.processes.first();
    let usage = process.and_then(|process| process.devices.iter().find(|usage| usage.ordinal == ordinal));
    let layers = process.map(|process| &process.layers).into_iter().chain(usage.map(|usage| &usage.layers)).flatten();
    let card = usage.and_then(|usage| nvml?.card(&usage.uuid).ok());
    let own = card.iter().flat_map(|card| &card.processes).find(|row| Some(row.pid) == process.map(|found| found.pid));
    Reading {
        live_bytes: layers.map(|(layer, counter)| (layer.clone(), counter.live_bytes)).collect(),
        free_bytes,
        nvml_bytes: own.and_then(|row| row.used_bytes).or(card.as_ref().and_then(|card| card.used_bytes)),
    }
}
