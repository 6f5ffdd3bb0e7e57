//! Puts a failure's cause in words, with its evidence and what to do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::finding::{Evidence, Finding, line_of};
use super::settings::FRAGMENTS;
use super::{OutOfMemory, growth, settings};
use crate::format::{Category, Cause, Holder, Layer, Share, total};
use crate::sites::{Holding, Label};
use crate::text::Size;
use crate::{diagnosis, wording};

impl OutOfMemory<'_> {
    /// The likely cause. None for a report that gives none.
    pub fn explanation(&self) -> Option<Finding> {
        let named = self.failure.cause.as_ref()?;
        let Some(cause) = named.known() else {
            return Some(Finding { kind: "unknown", title: format!("Likely cause: {named}."), ..Finding::default() });
        };
        let finding = match cause {
            Cause::Size => self.size(),
            Cause::Growth => self.growth(),
            Cause::EarlierFailure => self.earlier_failure(),
            Cause::Fragmentation => self.fragmentation(),
            Cause::PrivatePools => self.private_pools(),
            Cause::OtherLibrary => self.other_library(),
            Cause::OwnJob => self.own_job(),
            Cause::Neighbour => self.neighbour(),
            Cause::Limit => self.limit(),
            Cause::Unknown => self.unknown(),
        };
        let title = format!("{}: {}", if cause == Cause::Unknown { "Cause" } else { "Likely cause" }, finding.title);
        let line = finding.line.clone().or_else(|| line_of(&Label::of(&self.failure.stack, None)));
        let mut finding = Finding { kind: cause.name(), is_fault: true, title, line, ..finding };
        finding.sentences.extend(self.other_suspects(cause));
        Some(finding)
    }

    fn needed_bytes(&self) -> u64 {
        self.failure.live_bytes.saturating_add(self.failure.requested_bytes)
    }

    fn size(&self) -> Finding {
        let (failure, usage, bytes) = (self.failure, self.placed.usage, self.needed_bytes());
        if self.placed.capacity_bytes().is_some_and(|bytes| failure.requested_bytes > bytes) {
            return said(
                "size. This one request is larger than the whole card.",
                ["Check its shape, or split it."],
                bytes,
            );
        }
        let of = |categories: &[Category]| {
            total(categories.iter().filter_map(|one| failure.categories.get(&(*one).into()).copied()))
        };
        let fixed_bytes = of(&[Category::Parameters, Category::Buffers, Category::Gradients, Category::Optimizer]);
        let activations = failure.categories.is_empty() || of(&[Category::Activations]) > failure.live_bytes / 5;
        let remedy = if fixed_bytes > failure.live_bytes / 10 * 9 && failure.requested_bytes < fixed_bytes / 2 {
            format!(
                "The model and what is kept for training it take {}, so a smaller batch will not help. Shard it over \
                 several cards, or take a smaller model or a larger card.",
                Size(fixed_bytes)
            )
        } else if failure.layer.is_framework() {
            let precision = if settings::has_low_precision(usage) { "" } else { "lower precision, " };
            let checkpointing =
                if activations && !settings::checkpoints(usage) { "activation checkpointing, " } else { "" };
            format!("Try a smaller batch, {precision}{checkpointing}or a larger card.")
        } else {
            "Try freeing earlier, smaller blocks, or a larger card.".to_owned()
        };
        said(format!("size. The program needed at least {}.", Size(bytes)), [remedy], bytes)
    }

    fn growth(&self) -> Finding {
        let lines = growth::by_place(&self.failure.growth);
        let Some(first) = lines.first() else { return said("growth.", [""; 0], 0) };
        let mut finding = growth::of_lines(&lines);
        let has_steps = self.placed.process.steps.is_some() || self.failure.phase.is_some();
        if first.live_blocks > 2 && !has_steps && first.category.as_ref().is_none_or(|one| *one == Category::Other) {
            finding.sentences.push("If that line only loads a model, the model is too large for the card.".to_owned());
        }
        Finding { title: format!("growth. Memory grew steadily: {}.", growth::describe(first)), ..finding }
    }

    fn earlier_failure(&self) -> Finding {
        let earlier = self.failure.earlier_failure.clone().unwrap_or_default();
        let title = format!(
            "an earlier failure. The attempt that ran out at {} after {} still held {}.",
            Label::of(&earlier.stack, None).place(),
            wording::duration(earlier.at_s),
            Size(earlier.held_bytes)
        );
        let remedy = if earlier.stack.first().is_some_and(|frame| frame.library.is_none()) {
            "An exception keeps the variables of every function that it came through. Retry after the `except` block \
             has ended, and keep no reference to the exception."
        } else {
            "Free what the failed attempt took before trying again."
        };
        let evidence = Evidence::of_holdings(&Holding::of_holders(&earlier.holders));
        Finding { evidence, ..said(title, [remedy], earlier.held_bytes) }
    }

    fn fragmentation(&self) -> Finding {
        let (failure, map) = (self.failure, self.failure.pool.as_ref());
        let bytes = failure.cached_bytes.unwrap_or(0).saturating_sub(map.map_or(0, |map| map.private_pools_bytes));
        let held = failure.cached_bytes.map_or_else(|| "enough".to_owned(), |_| Size(bytes).to_string());
        let pieces = match map {
            None => "in pieces too small for this request".to_owned(),
            Some(map) if map.other_streams_bytes > bytes / 10 => format!(
                "{} of it was on other streams, and the largest piece that this request could use was {}",
                Size(map.other_streams_bytes),
                Size(map.largest_gap_bytes)
            ),
            Some(map) => format!("the largest piece that this request could use was {}", Size(map.largest_gap_bytes)),
        };
        let on_demand = settings::on_demand(self.placed.process, &failure.layer).filter(|(_, in_force)| *in_force);
        let remedy = match (on_demand, settings::against_fragmentation(self.placed, &failure.layer)) {
            (Some((setting, _)), _) => {
                format!(
                    "A pool that grew in pieces cannot join them. Remove {setting}, so that it is preallocated in one."
                )
            }
            (None, Some(setting)) => format!("Try {setting}."),
            (None, None) => "Allocate the blocks that last longest first, and reuse them.".to_owned(),
        };
        let mut pins: BTreeMap<String, (u64, u64)> = BTreeMap::new();
        for pin in map.iter().flat_map(|map| &map.pinned_by) {
            let (pinned, live) = pins.entry(Label::of(&pin.stack, None).place()).or_default();
            (*pinned, *live) = (pinned.saturating_add(pin.pinned_bytes), live.saturating_add(pin.live_bytes));
        }
        let row = |(place, (pinned, live))| {
            Evidence::new(pinned, place, format!("of segments kept by {} of its blocks", Size(live)))
        };
        let mut rows: Vec<Evidence> = pins.into_iter().map(row).filter(|row| row.bytes > bytes / 20).collect();
        rows.sort_by_key(|row| Reverse(row.bytes));
        Finding {
            line: rows.first().map(|row| row.subject.clone()),
            evidence: Evidence::few(rows, "site"),
            ..said(format!("fragmentation. The cache held {held}, but {pieces}."), [remedy], bytes)
        }
    }

    fn private_pools(&self) -> Finding {
        let map = self.failure.pool.clone().unwrap_or_default();
        let graphs = self.placed.usage.pool_use.clone().unwrap_or_default();
        let remedy = match graphs.graph_pools.saturating_sub(graphs.shared_graph_pools) {
            pools @ 2.. => format!(
                "{pools} CUDA graphs each have their own. If they never run at once, capture them in one: \
                 `torch.cuda.graph(graph, pool=handle)`, with one `torch.cuda.graph_pool_handle()`."
            ),
            _ if graphs.graph_pools > 0 => "Delete the CUDA graphs that are no longer needed.".to_owned(),
            _ => "Delete the `MemPool` once its tensors are gone, or make this allocation in it.".to_owned(),
        };
        let row = |holder: &Holder| {
            let trail: Vec<String> = Label::trail(&holder.stack).iter().take(3).map(Label::place).collect();
            Evidence::new(holder.live_bytes, trail.join(", from "), "")
        };
        let title = format!(
            "private pools. {} is kept in private pools, which nothing else can use.",
            Size(map.private_pools_bytes)
        );
        Finding {
            evidence: Evidence::few(map.private_pools.iter().map(row), "site"),
            line: map.private_pools.first().and_then(|holder| line_of(&Label::of(&holder.stack, None))),
            ..said(title, [remedy], map.private_pools_bytes)
        }
    }

    fn other_library(&self) -> Finding {
        let (failure, usage) = (self.failure, self.placed.usage);
        let Some(Share { name, bytes }) = failure.other_libraries.first() else {
            return said("another library in this process.", [""; 0], failure.other_libraries_bytes.unwrap_or(0));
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
        let remedy = match settings::on_demand(self.placed.process, &pool) {
            _ if used_bytes > bytes / 10 * 9 => format!("Free what {owner} holds first, or give it a card of its own."),
            Some((setting, false)) => {
                format!("Set {setting}, so that it takes memory only as it is needed. {FRAGMENTS}")
            }
            _ if pool == Layer::TORCH => {
                "Call `torch.cuda.empty_cache()` first, which gives back what is cached.".to_owned()
            }
            _ => format!("{owner} never gives its pool back, so run that part in a process of its own."),
        };
        let title = format!(
            "another library in this process. {owner} holds {}{origin} and uses {}.",
            Size(*bytes),
            Size(used_bytes)
        );
        Finding { line, ..said(title, [remedy], *bytes) }
    }

    fn own_job(&self) -> Finding {
        let (names, siblings) = (self.names, diagnosis::siblings(&self.usages, self.placed, self.failure.at_s));
        let bytes =
            total(siblings.iter().map(|(_, bytes)| *bytes)).min(self.failure.other_processes_bytes.unwrap_or(u64::MAX));
        let evidence = siblings.iter().map(|(placed, bytes)| {
            let origin = super::ranks::origin(*placed).map_or_else(String::new, |label| format!("most from {label}"));
            Evidence::new(*bytes, names.process(placed.process), origin)
        });
        let ranks = siblings
            .iter()
            .all(|(placed, _)| placed.process.rank.is_some_and(|rank| Some(rank) != self.placed.process.rank));
        let remedy = match () {
            _ if siblings.iter().any(|(placed, _)| placed.process.devices.len() > 1) && ranks => super::ranks::REMEDY,
            _ if ranks => {
                "Give each rank its own card, with `torch.cuda.set_device(local_rank)` or CUDA_VISIBLE_DEVICES."
            }
            _ => "Run fewer of them on this card at once, or give each its own with CUDA_VISIBLE_DEVICES.",
        };
        let title = format!(
            "this job's own {}. They held {} of this card.",
            if ranks { "ranks" } else { "processes" },
            Size(bytes)
        );
        Finding { evidence: Evidence::few(evidence, "process"), ..said(title, [remedy], bytes) }
    }

    fn neighbour(&self) -> Finding {
        let own_bytes =
            total(diagnosis::siblings(&self.usages, self.placed, self.failure.at_s).iter().map(|one| one.1));
        let bytes = self.failure.other_processes_bytes.unwrap_or(0).saturating_sub(own_bytes);
        let remedy =
            "`gpualloc devices` shows who they are, and `gpualloc run --need SIZE --wait` waits for a card with room.";
        said(format!("a neighbour. Other processes held {} of this card.", Size(bytes)), [remedy], bytes)
    }

    fn limit(&self) -> Finding {
        let (layer, bytes) = (&self.failure.layer, self.needed_bytes());
        let limit_bytes = self.placed.usage.layers.get(layer).and_then(|counter| counter.limit_bytes);
        let limit = limit_bytes.map_or_else(String::new, |bytes| format!(" of {}", Size(bytes)));
        let title = format!(
            "{}'s own limit{limit}, not the card's. The program needed at least {}.",
            layer.owner(),
            Size(bytes)
        );
        said(
            title,
            [format!("Raise {}.", layer.pool().and_then(|pool| pool.limit_setting).unwrap_or("that limit"))],
            bytes,
        )
    }

    fn unknown(&self) -> Finding {
        let failure = self.failure;
        let reason = match diagnosis::suspects(&self.usages, self.placed, failure).first() {
            Some(_) if failure.step == Some(1) => {
                "The first forward pass had not ended, so it may need much more than it had asked for by then."
            }
            _ if failure.device_free_bytes.is_some_and(|bytes| bytes > failure.requested_bytes) => {
                "The driver refused a request for which the card had room a moment later."
            }
            _ => "Much of the card was held by something that gpualloc could not see. `gpualloc devices` may show it.",
        };
        said("unknown. The evidence does not decide.", [reason], self.needed_bytes())
    }

    /// Those that were not blamed, and held at least a quarter as much as the first.
    fn other_suspects(&self, blamed: Cause) -> Option<String> {
        let suspects = diagnosis::suspects(&self.usages, self.placed, self.failure);
        let least_bytes = suspects.first()?.bytes / 4;
        let others = suspects.iter().filter(|suspect| suspect.cause != blamed && suspect.bytes >= least_bytes);
        let phrases = others.map(|suspect| {
            let what = match suspect.cause {
                Cause::Growth => "had accumulated",
                Cause::EarlierFailure => "was left by an earlier failure",
                Cause::PrivatePools => "was kept in private pools",
                Cause::OtherLibrary => "was held by other libraries",
                Cause::OwnJob => "was held by this job's other processes",
                Cause::Neighbour => "was held by other people's processes",
                _ => "was cached in pieces that did not fit",
            };
            format!("{} {what}", Size(suspect.bytes))
        });
        let phrases: Vec<String> = phrases.collect();
        (!phrases.is_empty()).then(|| format!("Also, {}.", phrases.join(", and ")))
    }
}

fn said<S: Into<String>>(title: impl Into<String>, sentences: impl IntoIterator<Item = S>, bytes: u64) -> Finding {
    Finding {
        title: title.into(),
        sentences: sentences.into_iter().map(Into::into).collect(),
        bytes,
        ..Finding::default()
    }
}
