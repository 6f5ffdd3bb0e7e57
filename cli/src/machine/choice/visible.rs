//! Which cards CUDA shows to a program that is started from here.
//!
//! A number in `CUDA_VISIBLE_DEVICES` counts in CUDA's order, which need not be NVML's, so only the driver can say
//! what it means. It is asked in a child, because starting CUDA leaves threads and open devices behind.

use std::ffi::{c_int, c_uint};
use std::process::{Command, Stdio};
use std::{env, str};

use anyhow::{Context, Result, bail, ensure};
use gpualloc_report::Uuid;

use crate::machine::nvml::Card;
use crate::simulate::Machine;

/// The hidden command that prints what [`ask_driver`] finds.
pub const COMMAND: &str = "cuda-order";

const CUDA_ERROR_NO_DEVICE: c_int = 100;
const CUDA_ERROR_INVALID_DEVICE: c_int = 101;

/// The cards that `CUDA_VISIBLE_DEVICES` allows, if it is set.
pub fn mask(machine: Option<&Machine>, cards: &[Card]) -> Result<Option<Vec<Uuid>>> {
    let Some(value) = env::var_os("CUDA_VISIBLE_DEVICES") else { return Ok(None) };
    let value = value.to_string_lossy();
    let allowed = by_name(&value, cards).map_or_else(|| in_cuda_order(machine, cards), Ok);
    allowed.map(Some).with_context(|| format!("cannot tell which GPUs CUDA_VISIBLE_DEVICES={value} means"))
}

/// The answer where the value is empty or has only whole UUIDs. CUDA would show only the first of several slices.
fn by_name(value: &str, cards: &[Card]) -> Option<Vec<Uuid>> {
    let mut named = Vec::new();
    for name in value.split_terminator(',') {
        let card = cards.iter().find(|card| card.uuid.as_ref().is_some_and(|uuid| uuid.0 == name))?;
        let uuid = card.uuid.clone().filter(|uuid| !named.contains(uuid))?;
        named.push(uuid);
    }
    Some(named)
}

/// The UUID of `cuda:0`, of `cuda:1`, and so on.
pub fn in_cuda_order(machine: Option<&Machine>, cards: &[Card]) -> Result<Vec<Uuid>> {
    let mut child = Command::new(env::current_exe()?);
    child
        .arg(COMMAND)
        .envs(machine.map(|machine| machine.simulation().environment).unwrap_or_default())
        .stdin(Stdio::null());
    let answer = child.output()?;
    let complaint = String::from_utf8_lossy(&answer.stderr);
    ensure!(answer.status.success(), "{}", complaint.trim().trim_start_matches("gpualloc: "));
    // CUDA gives sixteen bytes, without saying whether they name a card or a slice.
    let spelled = |digits: &str| {
        let mut known = cards.iter().filter_map(|card| card.uuid.as_ref());
        let found = known.find(|uuid| uuid.0.get(4..).is_some_and(|rest| rest.replace('-', "") == digits));
        found.cloned().unwrap_or_else(|| Uuid(digits.to_owned()))
    };
    Ok(str::from_utf8(&answer.stdout)?.lines().map(spelled).collect())
}

/// Each visible device's UUID in hexadecimal. This makes no context.
fn ask_driver() -> Result<Vec<String>> {
    type Init = unsafe extern "C" fn(c_uint) -> c_int;
    type Count = unsafe extern "C" fn(*mut c_int) -> c_int;
    type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
    type GetUuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int;
    let check = |call: &str, code| if code == 0 { Ok(()) } else { bail!("{call} failed with CUDA error {code}") };

    // SAFETY: the types are those of cuda.h, each pointer is to a live value, and the library is never unloaded.
    unsafe {
        let cuda = Box::leak(Box::new(libloading::Library::new("libcuda.so.1")?));
        match cuda.get::<Init>(b"cuInit")?(0) {
            CUDA_ERROR_NO_DEVICE | CUDA_ERROR_INVALID_DEVICE => return Ok(Vec::new()),
            code => check("cuInit", code)?,
        }
        let get_uuid = cuda.get::<GetUuid>(b"cuDeviceGetUuid_v2").or_else(|_| cuda.get(b"cuDeviceGetUuid"))?;
        let mut count = 0;
        check("cuDeviceGetCount", cuda.get::<Count>(b"cuDeviceGetCount")?(&mut count))?;
        let uuid_of = |ordinal| {
            let (mut device, mut bytes) = (0, [0; 16]);
            check("cuDeviceGet", cuda.get::<Get>(b"cuDeviceGet")?(&mut device, ordinal))?;
            check("cuDeviceGetUuid", get_uuid(&mut bytes, device))?;
            Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
        };
        (0..count).map(uuid_of).collect()
    }
}

/// The hidden [`COMMAND`], which runs in a process of its own.
pub fn print_order() -> Result<std::process::ExitCode> {
    ask_driver()?.iter().for_each(|uuid| println!("{uuid}"));
    Ok(std::process::ExitCode::SUCCESS)
}
