//! Says which lines keep gaining memory, how fast, and when the card will be full.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::finding::{Evidence, Finding, line_of};
use super::{keepers, settings};
use crate::format::{Category, Growth, JoinedUsage, Keeper, KeeperKind, Layer, Report, Uncertainty, total};
use crate::sites::Label;
use crate::text::Size;
use crate::verdicts::{self, Growing};
use crate::wording::{self, Names};

/// For the process that grew most, unless a failure's own account says it.
pub(super) fn growth(report: &Report) -> Option<Finding> {
    let all = verdicts::growing(report);
    let worst = all.first()?;
    let owner = match worst.joined {
        None => " (pinned host memory)".to_owned(),
        Some(joined) if report.usages().len() > 1 => format!(" ({})", Names::of(report).usage(joined)),
        Some(_) => String::new(),
    };
    let lines = by_place(worst.lines.iter().copied());
    let mut title = format!("Growing{owner}: {}.", describe(&lines[0]));
    title.extend(forecast(worst).map(|sentence| format!(" {sentence}")));
    let mut others: Vec<&str> =
        all.iter().map(|one| one.process.id.as_str()).filter(|id| *id != worst.process.id).collect();
    others.sort();
    others.dedup();
    if !others.is_empty() {
        title += &format!(" Memory grows in {} too.", wording::count(others.len(), "other process"));
    }
    Some(Finding { kind: "growing", title, ..of_lines(&lines, worst.lines.iter().copied()) })
}

/// For a rise with each step or pass, of which there were too few to tell. Other rises that may be growth are mostly
/// loading or a cache, and only a gate speaks of them.
pub(super) fn in_few_rounds(report: &Report) -> Option<Finding> {
    let is_short = |line: &&Growth| {
        line.uncertainty == Some(Uncertainty::FewRounds.into()) && line.bytes_per_step.or(line.bytes_per_pass).is_some()
    };
    let largest = |joined: JoinedUsage| {
        let first = by_place(joined.usage.possible_growth.iter().filter(is_short)).into_iter().next();
        first.filter(|line| verdicts::is_notable(line.grown_bytes, joined.usage.peak_bytes(&line.layer)))
    };
    let line = report.usages().into_iter().filter_map(largest).max_by_key(|line| line.grown_bytes)?;
    let kept_by =
        verdicts::main_keeper([&line]).as_ref().and_then(keepers::name).map(|name| format!("It is kept by {name}."));
    Some(Finding {
        kind: "may-be-growing",
        sentences: Vec::from_iter(kept_by),
        title: format!("Unsure whether memory grows: {}.", describe_possible(&line)),
        line: line_of(&label(&line)),
        bytes: line.grown_bytes,
        ..Finding::default()
    })
}

/// What rose, why that does not decide, and what would.
pub fn describe_possible(line: &Growth) -> String {
    let reason = match line.uncertainty.as_ref().and_then(|uncertainty| uncertainty.known()) {
        Some(Uncertainty::FewRounds) => "in too few rounds to tell; a longer run would decide",
        Some(Uncertainty::MayBeLoading | Uncertainty::MayBeOnePass) if line.bytes_per_pass.is_none() => {
            "and may be loading or running a model; calling gpualloc.step() after each round of its work would decide"
        }
        Some(Uncertainty::MayFollowInputs) => "and may follow the inputs' size; inputs of one size would decide",
        _ => "and may be filling a cache; a longer run would decide",
    };
    format!("{} rose by {} ({}), {reason}", place(line), Size(line.grown_bytes), blocks(line))
}

/// Adds up those that a reader could not tell apart. Largest first.
pub(super) fn by_place<'a>(lines: impl IntoIterator<Item = &'a Growth>) -> Vec<Growth> {
    let mut sums: BTreeMap<String, Growth> = BTreeMap::new();
    for line in lines {
        sums.entry(place(line)).and_modify(|sum| sum.add(line)).or_insert_with(|| line.clone());
    }
    let mut sums: Vec<Growth> = sums.into_values().collect();
    sums.sort_by_key(|line| Reverse(line.grown_bytes));
    sums
}

/// All but the kind and the title. `lines` is what [`by_place`] makes of `recorded`.
pub(super) fn of_lines<'a>(lines: &[Growth], recorded: impl IntoIterator<Item = &'a Growth>) -> Finding {
    let row = |line: &Growth| Evidence::new(line.grown_bytes, place(line), format!("{}, {}", rate(line), blocks(line)));
    Finding {
        is_fault: true,
        sentences: lines.first().map(|line| remedy(line, verdicts::main_keeper(recorded))).unwrap_or_default(),
        evidence: if lines.len() > 1 { Evidence::few(lines.iter().map(row), "line") } else { Vec::new() },
        line: lines.first().and_then(|line| line_of(&label(line))),
        bytes: total(lines.iter().map(|line| line.grown_bytes)),
        ..Finding::default()
    }
}

/// For a failure, whose search has seen all that grew. The variable then comes first, since that is where the fix is.
pub(super) fn by_keeper(lines: &[Growth], by_line: &Finding) -> Option<Finding> {
    let keeper = verdicts::main_keeper(lines)?;
    let is_its = |line: &&Growth| verdicts::main_keeper([*line]).is_some_and(|one| one.path == keeper.path);
    let mut own = lines.iter().filter(is_its);
    let mut sum = own.next()?.clone();
    own.for_each(|line| sum.add(line));
    let graphs = if keeper.kind == KeeperKind::Graph { " in autograd graphs" } else { "" };
    let (name, size) = (keepers::name(&keeper)?, Size(keeper.live_bytes));
    let title = format!("{name} keeps {size}{graphs}, made at {}, and {}.", label(&sum).place(), rate(&sum));
    Some(Finding {
        title,
        sentences: Vec::from_iter(by_line.sentences.last().cloned()),
        evidence: Vec::new(),
        ..by_line.clone()
    })
}

/// Such as `train.py:52 keeps 7.50 MiB more each step (400 blocks, 2.93 GiB)`.
pub fn describe(line: &Growth) -> String {
    let (place, rate, size) = (place(line), rate(line), Size(line.grown_bytes));
    match line.live_blocks {
        ..=2 => format!("{place} keeps replacing a block by a larger one, {rate} ({size} so far)"),
        _ => format!("{place} keeps {rate} ({}, {size})", blocks(line)),
    }
}

fn label(line: &Growth) -> Label {
    Label::of(&line.stack, line.library.as_deref())
}

/// One line such as `trainer.train()` can hold everything, so the place within the package goes with it.
fn place(line: &Growth) -> String {
    let (own, inside) = (label(line).place(), Label::inside_packages(&line.stack).map(|label| label.place()));
    let in_framework = line
        .stack
        .iter()
        .take_while(|frame| !crate::sites::is_users(frame))
        .all(|frame| frame.file.as_deref().is_none_or(|file| file.contains(&format!("-packages/{}/", line.layer))));
    inside.filter(|inside| *inside != own && !in_framework).map_or(own.clone(), |inside| format!("{own} (in {inside})"))
}

fn rate(line: &Growth) -> String {
    let (bytes, unit) = line.rate();
    format!("{} more each {unit}", Size(bytes))
}

fn blocks(line: &Growth) -> String {
    format!("{} block{}", grouped(line.live_blocks), if line.live_blocks == 1 { "" } else { "s" })
}

/// What keeps the blocks, if that is known, and what to do.
fn remedy(line: &Growth, keeper: Option<Keeper>) -> Vec<String> {
    let kept_by = keeper.as_ref().and_then(|keeper| match (keepers::name(keeper), &keeper.cycle) {
        (Some(name), _) if keeper.kind == KeeperKind::Graph => {
            Some(format!("They are kept by the autograd graphs of {name}."))
        }
        (Some(name), _) => Some(format!("They are kept by {name}.")),
        (None, cycle) => cycle
            .as_ref()
            .map(|cycle| format!("They are kept by garbage, which waits for Python's collector: `{cycle}`.")),
    });
    let is_known = kept_by.is_some();
    let fix = match keeper {
        Some(keeper) if keeper.kind == KeeperKind::Garbage => {
            Some("Break that cycle, or call `gc.collect()`.".to_owned())
        }
        keeper => keeper.as_ref().and_then(keepers::remedy),
    };
    kept_by.into_iter().chain([fix.unwrap_or_else(|| general_remedy(line, is_known).to_owned())]).collect()
}

fn general_remedy(line: &Growth, is_keeper_known: bool) -> &'static str {
    match line.category.as_ref().and_then(|category| category.known()) {
        Some(Category::Activations) if !is_keeper_known => {
            "Keep only what you need of these tensors, or move them off the card with `.cpu()`. A loss that was \
             computed from them can hold them too, so keep only its `.item()`."
        }
        _ if line.layer == Layer::TORCH => {
            "Keep only what you need of these tensors, or move them off the card with `.cpu()`."
        }
        _ if line.layer.is_pool() => "Keep only what you need of these arrays, or copy them to the host.",
        _ => "Free each block once it has been used.",
    }
}

/// The room is what lay between the process's peak and the card's size, or its framework's limit.
fn forecast(growing: &Growing) -> Option<String> {
    if growing.lines[0].released {
        return Some("It was released later.".to_owned());
    }
    let joined = growing.joined?;
    let card_bytes = card_bytes(joined, growing.layer)?;
    let (most_bytes, end) = match settings::own_limit_bytes(joined, growing.layer).filter(|bytes| *bytes < card_bytes) {
        Some(bytes) => (bytes, format!("{} reaches its own limit of {}", growing.layer.owner(), Size(bytes))),
        None => (card_bytes, "the card is full".to_owned()),
    };
    let room_bytes = most_bytes.saturating_sub(joined.usage.peak_bytes(growing.layer));
    let per_step = total(growing.lines.iter().filter_map(|line| line.bytes_per_step));
    if let Some((steps, more)) = growing.process.steps.zip(room_bytes.checked_div(per_step)) {
        return Some(format!("At this rate {end} near step {}.", grouped(rounded(steps.saturating_add(more)))));
    }
    let per_pass = total(growing.lines.iter().filter_map(|line| line.bytes_per_pass));
    if let Some(passes) = room_bytes.checked_div(per_pass) {
        return Some(format!("At this rate {end} in another {} passes.", grouped(rounded(passes))));
    }
    let per_s = total(growing.lines.iter().map(|line| line.bytes_per_s));
    let left = wording::duration(room_bytes as f64 / per_s as f64);
    (per_s > 0).then(|| format!("At this rate {end} in another {left}."))
}

/// The most that the card leaves for a layer.
fn card_bytes(joined: JoinedUsage, layer: &Layer) -> Option<u64> {
    let usage = joined.usage;
    if *layer == Layer::MANAGED || usage.failures.iter().any(|failure| !failure.recovered) {
        return None;
    }
    let own_bytes = usage.peak_bytes(&Layer::DRIVER);
    let job_bytes = joined.device?.layers.get(&Layer::DRIVER).map_or(own_bytes, |job| job.peak_bytes);
    let context_bytes = usage.peak_bytes(&Layer::NVML).saturating_sub(own_bytes);
    let breakdown = usage.breakdowns.iter().find(|breakdown| breakdown.layer == *layer);
    let others =
        [context_bytes, job_bytes.saturating_sub(own_bytes), breakdown.map_or(0, |one| one.other_libraries_bytes)];
    Some(joined.capacity_bytes()?.saturating_sub(total(others)))
}

/// To two significant digits.
fn rounded(number: u64) -> u64 {
    let unit = 10u64.pow(number.checked_ilog10().unwrap_or(0).saturating_sub(1));
    number.saturating_add(unit / 2) / unit * unit
}

/// Such as `4,700`.
fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forecast_claims_two_digits() {
        assert_eq!([0, 57, 4_651, 1_049_000].map(|step| grouped(rounded(step))), ["0", "57", "4,700", "1,000,000"]);
    }
}
