//! `--world`: the command is rank 0 of a job whose other ranks are its mirror images.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use crate::exit::Status;

/// Tells the simulated NCCL, and the simulator's Python, that there are no other ranks to wait for.
const WORLD_VARIABLE: &str = "GPUALLOC_SIM_WORLD";

const MAX_RANKS: i64 = 1 << 16;

/// Each as the words that start it.
const LAUNCHERS: &[&[&str]] = &[
    &["torchrun"],
    &["deepspeed"],
    &["mpirun"],
    &["accelerate", "launch"],
    &["-m", "torch.distributed.run"],
    &["-m", "torch.distributed.launch"],
];

#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[group(skip)]
pub struct World {
    /// Run the command as rank 0 of N on the simulated machine, with no launcher. The other ranks mirror it
    #[arg(long = "world", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_RANKS))]
    pub ranks: Option<u32>,
}

impl World {
    /// A launcher would start ranks of its own, and give each another world.
    pub fn check_command(self, command: &[OsString]) -> Result<()> {
        let names: Vec<_> = command.iter().map(|word| Path::new(word).file_name().unwrap_or_default()).collect();
        let starts = |launcher: &[&str]| {
            let at = usize::from(launcher[0] == "-m");
            names.get(at..at + launcher.len()).is_some_and(|words| words == launcher)
        };
        match LAUNCHERS.iter().find(|launcher| self.ranks.is_some() && starts(launcher)) {
            Some(launcher) => Err(Status::Usage.because(format!(
                "--world takes the place of {}; give the command of one rank, such as: python train.py",
                launcher.join(" ").trim_start_matches("-m ")
            ))),
            None => Ok(()),
        }
    }
}

/// How many ranks `torchrun --nproc-per-node N` starts on this machine, if the command says.
pub fn local_ranks(command: &[OsString]) -> Option<u32> {
    let mut words = command.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '='));
    words.find(|word| word.replace('_', "-") == "--nproc-per-node")?;
    words.next()?.parse().ok()
}

/// What `torchrun` would give rank 0. The store's address is left to the simulator's Python, which also keeps the
/// store inside the process. Where that Python is not loaded, PyTorch then fails at once and opens no port.
pub fn environment(ranks: u32, cards: u32) -> Vec<(OsString, OsString)> {
    let on_this_server = cards.min(ranks);
    let numbers = [
        (WORLD_VARIABLE, ranks),
        ("WORLD_SIZE", ranks),
        ("ROLE_WORLD_SIZE", ranks),
        ("LOCAL_WORLD_SIZE", on_this_server),
        ("GROUP_WORLD_SIZE", ranks.div_ceil(on_this_server)),
        ("RANK", 0),
        ("ROLE_RANK", 0),
        ("LOCAL_RANK", 0),
        ("GROUP_RANK", 0),
        ("TORCHELASTIC_RUN_ID", 0),
        ("TORCHELASTIC_RESTART_COUNT", 0),
    ];
    let numbers = numbers.into_iter().map(|(name, number)| (name.into(), number.to_string().into()));
    numbers.chain([("MASTER_ADDR".into(), OsString::new())]).collect()
}
