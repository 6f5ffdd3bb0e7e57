//! The causes in which another library or another process held the memory.

use std::collections::BTreeSet;

use super::{NO_REMEDY, said};
use crate::findings::finding::{Evidence, Finding, line_of};
use crate::findings::settings::{self, FRAGMENTS};
use crate::findings::{OutOfMemory, ranks};
use crate::format::{IdleDevice, Layer, Share, total};
use crate::sites::Holding;
use crate::text::Size;
use crate::verdicts::{self, IDLE_BYTES};

/// Under `srun gpualloc run`, each rank has a report of its own.
const ONE_RANK: &str = "This report has only one rank, so they may be the job's other ranks: give `gpualloc report` the \
    files of all.";

impl OutOfMemory<'_> {
    pub(super) fn other_library(&self) -> Finding {
        let (failure, usage) = (self.failure, self.joined.usage);
        let Some(Share { name, bytes }) = failure.other_libraries.first() else {
            return said("another library in this process.", NO_REMEDY, failure.other_libraries_bytes.unwrap_or(0));
        };
        let sites = usage.sites_of(&Layer::DRIVER).filter(|site| site.library.as_ref() == Some(name));
        let holdings = Holding::of_sites(sites, |site| site.at_peak_bytes.max(site.live_bytes));
        let line = holdings.first().and_then(|holding| line_of(&holding.label));
        let origin = line.as_ref().map_or_else(String::new, |line| format!(", taken at {line},"));
        let Some(pool) =
            Layer::pooled_by(name).filter(|pool| *pool != failure.layer && usage.layers.contains_key(pool))
        else {
            let title = format!(
                "another library in this process. {name} held {}{}.",
                Size(*bytes),
                origin.trim_end_matches(',')
            );
            return Finding { line, ..said(title, ["Make it take less, or give its memory back first."], *bytes) };
        };
        let (owner, used_bytes) = (pool.owner(), failure.layers.get(&pool).copied().unwrap_or(0));
        let is_used = used_bytes > bytes / 10 * 9;
        let remedy = match settings::against_preallocation(self.joined, &pool, *bytes).filter(|_| !is_used) {
            Some(setting) => format!("Set {setting}, so that it takes memory only as it is needed. {FRAGMENTS}"),
            None if pool != Layer::TORCH => {
                format!("{owner} never gives its pool back, so run that part in a process of its own.")
            }
            None if is_used => "Delete those tensors and call `torch.cuda.empty_cache()` first.".to_owned(),
            None => "Call `torch.cuda.empty_cache()` first, which gives back what is cached.".to_owned(),
        };
        let title = format!(
            "another library in this process. {owner} holds {}{origin} and uses {}.",
            Size(*bytes),
            Size(used_bytes)
        );
        Finding { line, ..said(title, [remedy], *bytes) }
    }

    pub(super) fn own_job(&self) -> Finding {
        let (names, siblings) = (self.names, verdicts::siblings(&self.usages, self.joined, self.failure.at_s));
        let bytes =
            total(siblings.iter().map(|(_, bytes)| *bytes)).min(self.failure.others_bytes().unwrap_or(u64::MAX));
        let evidence = siblings.iter().map(|(joined, bytes)| {
            let origin = ranks::origin(*joined).map_or_else(String::new, |label| format!("most from {label}"));
            Evidence::new(*bytes, names.process(joined.process), origin)
        });
        let are_ranks = siblings
            .iter()
            .all(|(joined, _)| joined.process.rank.is_some_and(|rank| Some(rank) != self.joined.process.rank));
        let remedy = if !are_ranks {
            "Run fewer of them on this card at once, or give each its own with CUDA_VISIBLE_DEVICES."
        } else if siblings.iter().any(|(joined, _)| joined.process.devices.len() > 1) {
            ranks::REMEDY
        } else {
            "Give each rank its own card, with `torch.cuda.set_device(local_rank)` or CUDA_VISIBLE_DEVICES."
        };
        let title = format!(
            "this job's own {}. They held {} of this card.",
            if are_ranks { "ranks" } else { "processes" },
            Size(bytes)
        );
        Finding { evidence: Evidence::few(evidence, "process"), ..said(title, [remedy], bytes) }
    }

    pub(super) fn neighbour(&self) -> Finding {
        let own_bytes = total(verdicts::siblings(&self.usages, self.joined, self.failure.at_s).iter().map(|one| one.1));
        let bytes = self.failure.others_bytes().unwrap_or(0).saturating_sub(own_bytes);
        let remedy =
            "`gpualloc devices` shows who they are, and `gpualloc run --need SIZE --wait` waits for a card with room.";
        let mut finding =
            said(format!("a neighbour. Other processes held {} of this card.", Size(bytes)), [remedy], bytes);
        finding.sentences.splice(..0, self.idle_cards());
        let rank = self.joined.process.rank;
        if rank.is_some() && self.usages.iter().all(|joined| joined.process.rank.is_none_or(|one| Some(one) == rank)) {
            finding.sentences.push(ONE_RANK.to_owned());
        }
        finding
    }

    pub(super) fn host(&self) -> Finding {
        let bytes = self.failure.host_bytes.unwrap_or(0);
        let remedy = "Keep less on the CPU, such as a second copy of the weights or many loader workers, and stop other \
                      programs. Offloading to the CPU frees nothing here. `free -h` shows how much of it is cached files.";
        said(
            format!("the host. This card shares the host's memory, of which {} was in other use.", Size(bytes)),
            [remedy],
            bytes,
        )
    }

    /// A card that the job has used itself may be idle only because the job has ended.
    fn idle_cards(&self) -> Option<String> {
        let is_used = |card: &IdleDevice| {
            self.usages.iter().any(|one| one.usage.uuid == card.uuid && one.need_bytes() > IDLE_BYTES)
        };
        let would_do = |card: &&IdleDevice| {
            card.host == self.joined.process.host
                && card.uuid != self.joined.usage.uuid
                && card.free_bytes >= self.needed_bytes()
                && !is_used(card)
        };
        let indexes: BTreeSet<u32> = self.idle_devices.iter().filter(would_do).map(|card| card.nvml_index).collect();
        let names: Vec<String> = indexes.iter().map(|index| format!("GPU {index}")).collect();
        let cards = match names.as_slice() {
            [] => return None,
            [one] => format!("{one} is idle"),
            [most @ .., last] => format!("{} and {last} are idle", most.join(", ")),
        };
        Some(format!(
            "{cards}. `gpualloc run --gpus N` takes the freest of the cards that CUDA_VISIBLE_DEVICES allows."
        ))
    }
}
