//! The hidden command that runs under the tracker. It pauses around each allocation, so that its parent can look.

use std::io::{self, Write};
use std::process::ExitCode;
use std::ptr;

use anyhow::{Result, anyhow, bail};
use cudarc::driver::sys::{self, CUresult};
use gpualloc_report::Layer;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use serde::{Deserialize, Serialize};

use super::trials::{self, Refusal, Trial, check};
use crate::simulate::TRY_SIMULATE;

pub const COMMAND: &str = "doctor-probe";

#[derive(Serialize, Deserialize)]
pub enum Message {
    Started {
        cuda_version: i32,
    },
    /// The probe has paused, and goes on when it reads a line.
    Paused {
        ordinal: u32,
        free_bytes: Option<u64>,
    },
    Tried(Attempt),
    /// With what stopped it, if anything did.
    Ended(Option<String>),
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub memory: String,
    pub route: String,
    pub ordinal: u32,
    pub layer: Layer,
    pub asked_bytes: u64,
    pub refusal: Option<Refusal>,
}

pub fn execute() -> Result<ExitCode> {
    tell(&Message::Ended(run().err().map(|error| format!("{error:#}"))))?;
    Ok(ExitCode::SUCCESS)
}

fn tell(message: &Message) -> Result<()> {
    Ok(writeln!(io::stdout(), "\n{}", serde_json::to_string(message)?)?)
}

fn run() -> Result<()> {
    let (cuda_version, devices) = start()?;
    tell(&Message::Started { cuda_version })?;
    // A second device shows that they are told apart, and more would only disturb the neighbours.
    let second = trials::ALL.first().filter(|_| devices > 1).map(|trial| (trial, 1));
    for (trial, ordinal) in trials::ALL.iter().map(|trial| (trial, 0)).chain(second) {
        let refusal = match cuda_version < trial.since {
            true => Some(Refusal::Unavailable("the driver is too old for it".into())),
            false => attempt(trial, ordinal).err(),
        };
        let (memory, route, layer) = (trial.memory.into(), trial.route.into(), Layer::named(trial.layer));
        tell(&Message::Tried(Attempt { memory, route, ordinal, layer, asked_bytes: trial.bytes as u64, refusal }))?;
    }
    Ok(())
}

/// Gives the driver's version and the number of devices.
fn start() -> Result<(i32, i32)> {
    // SAFETY: the driver's constructors are safe to run. It is made global, as in a program that links it.
    let driver = unsafe { Library::open(Some("libcuda.so.1"), RTLD_NOW | RTLD_GLOBAL) };
    driver
        .map_err(|_| anyhow!("no NVIDIA driver was found (libcuda.so.1 cannot be loaded); {TRY_SIMULATE}"))?
        .into_raw();
    let (mut version, mut devices) = (0, 0);
    // SAFETY: each pointer is to a live integer.
    let codes = unsafe { [sys::cuInit(0), sys::cuDriverGetVersion(&mut version), sys::cuDeviceGetCount(&mut devices)] };
    match (codes.into_iter().find(|&code| code != CUresult::CUDA_SUCCESS), std::env::var_os("CUDA_VISIBLE_DEVICES")) {
        (None, _) => Ok((version, devices)),
        (Some(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE), Some(mask)) => {
            bail!("the driver finds no GPU with CUDA_VISIBLE_DEVICES={mask:?}; unset it, or name a GPU of this machine")
        }
        (Some(CUresult::CUDA_ERROR_NO_DEVICE), None) => bail!("the driver is there but finds no GPU; {TRY_SIMULATE}"),
        (Some(CUresult::CUDA_ERROR_STUB_LIBRARY), _) => {
            bail!("the libcuda that was found is the toolkit's stub; take its stubs folder out of LD_LIBRARY_PATH")
        }
        (Some(code), _) => bail!("the driver cannot start ({code:?}); see whether nvidia-smi works"),
    }
}

fn attempt(trial: &Trial, ordinal: u32) -> Result<(), Refusal> {
    let mut context = ptr::null_mut();
    // SAFETY: the pointer is to a live handle, which the driver then gets back.
    unsafe {
        check(sys::cuDevicePrimaryCtxRetain(&mut context, ordinal as i32) as u32)?;
        check(sys::cuCtxSetCurrent(context) as u32)?;
    }
    pause(ordinal);
    (trial.run)(trial.bytes, &|| pause(ordinal))?;
    pause(ordinal);
    Ok(())
}

fn pause(ordinal: u32) {
    let (mut free, mut total) = (0, 0);
    // SAFETY: both pointers are to live integers.
    let known = unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) } == CUresult::CUDA_SUCCESS;
    // If the parent is gone, the next message fails and ends the probe.
    let _ = tell(&Message::Paused { ordinal, free_bytes: known.then_some(free as u64) });
    let _ = io::stdin().read_line(&mut String::new());
}
