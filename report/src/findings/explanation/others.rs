//! The causes in which another library or another process held the memory.

use super::{NO_REMEDY, said};
use crate::diagnosis;
use crate::findings::finding::{Evidence, Finding, line_of};
use crate::findings::settings::{self, FRAGMENTS};
use crate::findings::{OutOfMemory, ranks};
use crate::format::{Layer, Share, total};
use crate::sites::Holding;
use crate::text::Size;

/// Under `srun gpualloc run`, each rank has a report of its own.
const ONE_RANK: &str = "This report has only one rank, so they may be the job's other ranks: give `gpualloc report` the \
    files of all.";

impl OutOfMemory<'_> {
    pub(super) fn other_library(&self) -> Finding {
        let (failure, usage) = (self.failure, self.placed.usage);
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
        let remedy = match settings::against_preallocation(self.placed, &pool, *bytes).filter(|_| !is_used) {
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
        let (names, siblings) = (self.names, diagnosis::siblings(&self.usages, self.placed, self.failure.at_s));
        let bytes =
            total(siblings.iter().map(|(_, bytes)| *bytes)).min(self.failure.other_processes_bytes.unwrap_or(u64::MAX));
        let evidence = siblings.iter().map(|(placed, bytes)| {
            let origin = ranks::origin(*placed).map_or_else(String::new, |label| format!("most from {label}"));
            Evidence::new(*bytes, names.process(placed.process), origin)
        });
        let are_ranks = siblings
            .iter()
            .all(|(placed, _)| placed.process.rank.is_some_and(|rank| Some(rank) != self.placed.process.rank));
        let remedy = if !are_ranks {
            "Run fewer of them on this card at once, or give each its own with CUDA_VISIBLE_DEVICES."
        } else if siblings.iter().any(|(placed, _)| placed.process.devices.len() > 1) {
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
        let own_bytes =
            total(diagnosis::siblings(&self.usages, self.placed, self.failure.at_s).iter().map(|one| one.1));
        let bytes = self.failure.other_processes_bytes.unwrap_or(0).saturating_sub(own_bytes);
        let remedy =
            "`gpualloc devices` shows who they are, and `gpualloc run --need SIZE --wait` waits for a card with room.";
        let mut finding =
            said(format!("a neighbour. Other processes held {} of this card.", Size(bytes)), [remedy], bytes);
        let rank = self.placed.process.rank;
        if rank.is_some() && self.usages.iter().all(|placed| placed.process.rank.is_none_or(|one| Some(one) == rank)) {
            finding.sentences.push(ONE_RANK.to_owned());
        }
        finding
    }
}
