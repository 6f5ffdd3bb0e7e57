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

/// How many ranks a launcher starts on this machine, if the command says.
pub fn local_ranks(command: &[OsString]) -> Option<u32> {
    let words = command.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '='));
    let words: Vec<String> = words.map(|word| word.replace('_', "-")).collect();
    let after = |launcher: &str, flags: &[&str]| {
        let start = words.iter().position(|word| launcher.is_empty() || Path::new(word).ends_with(launcher))?;
        words[start..].windows(2).find(|pair| flags.contains(&&*pair[0]))?[1].parse().ok()
    };
    let by_mpi = ["mpirun", "mpiexec"].map(|launcher| (launcher, &["-n", "-np", "--np"][..]));
    let others =
        [("", &["--nproc-per-node"][..]), ("accelerate", &["--num-processes"]), ("deepspeed", &["--num-gpus"])];
    others.into_iter().chain(by_mpi).find_map(|(launcher, flags)| after(launcher, flags))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_launcher_says_its_ranks_in_its_own_way() {
        let ranks = |line: &str| local_ranks(&Vec::from_iter(line.split(' ').map(OsString::from)));
        let lines = [
            "torchrun --nproc_per_node=4 a",
            "/bin/accelerate launch --num_processes 4 a",
            "deepspeed --num_gpus=4 a",
            "mpirun -np 4 a",
        ];
        assert_eq!(lines.map(ranks), [Some(4); 4]);
        assert_eq!(["python a.py -n 4", "python a.py --num_gpus 4"].map(ranks), [None; 2]);
    }
}
