//! Says which lines keep gaining memory, how fast, and when the card will be full.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::finding::{Evidence, Finding, line_of};
use crate::diagnosis::{self, Growing};
use crate::format::{Category, Growth, Layer, Placed, Report, total};
use crate::sites::Label;
use crate::sorting::Sort;
use crate::text::Size;
use crate::wording::{self, Names};

/// For the process that grew most, unless a failure's own account says it.
pub(super) fn growth(report: &Report) -> Option<Finding> {
    let all = diagnosis::growing(report);
    let worst = all.first()?;
    let owner = match worst.placed {
        None => " (pinned host memory)".to_owned(),
        Some(placed) if report.usages().len() > 1 => format!(" ({})", Names::of(report).usage(placed)),
        Some(_) => String::new(),
    };
    let lines = by_place(worst.lines.iter().copied());
    let mut title = format!("Growing{owner}: {}.", describe(&lines[0]));
    title.extend(forecast(worst).map(|sentence| format!(" {sentence}")));
    let mut others: Vec<&str> =
        all.iter().map(|one| one.process.id.as_str()).filter(|id| *id != worst.process.id).collect();
    others.order();
    others.dedup();
    if !others.is_empty() {
        title += &format!(" Memory grows in {} too.", wording::count(others.len(), "other process"));
    }
    Some(Finding { kind: "growing", title, ..of_lines(&lines) })
}

/// Adds up those that a reader could not tell apart. Largest first.
pub(super) fn by_place<'a>(lines: impl IntoIterator<Item = &'a Growth>) -> Vec<Growth> {
    let mut sums: BTreeMap<String, Growth> = BTreeMap::new();
    for line in lines {
        let add = |sum: &mut Growth| {
            sum.grown_bytes = sum.grown_bytes.saturating_add(line.grown_bytes);
            sum.live_blocks = sum.live_blocks.saturating_add(line.live_blocks);
            sum.bytes_per_s = sum.bytes_per_s.saturating_add(line.bytes_per_s);
            sum.bytes_per_step = sum.bytes_per_step.map(|bytes| bytes.saturating_add(line.bytes_per_step.unwrap_or(0)));
        };
        sums.entry(place(line)).and_modify(add).or_insert_with(|| line.clone());
    }
    let mut sums: Vec<Growth> = sums.into_values().collect();
    sums.order_by_key(|line| Reverse(line.grown_bytes));
    sums
}

/// All but the kind and the title. `lines` has the largest first.
pub(super) fn of_lines(lines: &[Growth]) -> Finding {
    let row = |line: &Growth| Evidence::new(line.grown_bytes, place(line), format!("{}, {}", rate(line), blocks(line)));
    Finding {
        is_fault: true,
        sentences: lines.first().map(|line| remedy(line).to_owned()).into_iter().collect(),
        evidence: if lines.len() > 1 { Evidence::few(lines.iter().map(row), "line") } else { Vec::new() },
        line: lines.first().and_then(|line| line_of(&label(line))),
        bytes: total(lines.iter().map(|line| line.grown_bytes)),
        ..Finding::default()
    }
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
    match line.bytes_per_step {
        Some(bytes) => format!("{} more each step", Size(bytes)),
        None => format!("{} more each second", Size(line.bytes_per_s)),
    }
}

fn blocks(line: &Growth) -> String {
    format!("{} block{}", grouped(line.live_blocks), if line.live_blocks == 1 { "" } else { "s" })
}

fn remedy(line: &Growth) -> &'static str {
    match line.category.as_ref().and_then(|category| category.known()) {
        Some(Category::Activations) => {
            "These were saved for a backward pass. If a loss or an output is kept with its graph, keep its `.item()` or \
             `.detach()`, and evaluate under `torch.no_grad()`. Move what you do need off the card with `.cpu()`."
        }
        _ if line.layer == Layer::TORCH => {
            "Keep only what you need of these tensors, or move them off the card with `.cpu()`."
        }
        _ if line.layer.is_framework() => "Keep only what you need of these arrays, or copy them to the host.",
        _ => "Free each block once it has been used.",
    }
}

/// The room is what lay between the process's peak and the card's size, or its framework's limit.
fn forecast(growing: &Growing) -> Option<String> {
    if growing.lines[0].released {
        return Some("It was released later.".to_owned());
    }
    let room_bytes = room_bytes(growing.placed?, growing.layer)?;
    let per_step = total(growing.lines.iter().filter_map(|line| line.bytes_per_step));
    if let Some((steps, more)) = growing.process.steps.zip(room_bytes.checked_div(per_step)) {
        return Some(format!(
            "At this rate the card is full near step {}.",
            grouped(rounded(steps.saturating_add(more)))
        ));
    }
    let per_s = total(growing.lines.iter().map(|line| line.bytes_per_s));
    let left = wording::duration(room_bytes as f64 / per_s as f64);
    (per_s > 0).then(|| format!("At this rate the card is full in another {left}."))
}

fn room_bytes(placed: Placed, layer: &Layer) -> Option<u64> {
    let (usage, counter) = (placed.usage, placed.usage.layers.get(layer)?);
    if *layer == Layer::MANAGED || usage.failures.iter().any(|failure| !failure.recovered) {
        return None;
    }
    let own_bytes = usage.peak_bytes(&Layer::DRIVER);
    let job_bytes = placed.device?.layers.get(&Layer::DRIVER).map_or(own_bytes, |job| job.peak_bytes);
    let context_bytes = usage.peak_bytes(&Layer::NVML).saturating_sub(own_bytes);
    let breakdown = usage.breakdowns.iter().find(|breakdown| breakdown.layer == *layer);
    let others =
        [context_bytes, job_bytes.saturating_sub(own_bytes), breakdown.map_or(0, |one| one.other_libraries_bytes)];
    let most_bytes =
        placed.capacity_bytes()?.saturating_sub(total(others)).min(counter.limit_bytes.unwrap_or(u64::MAX));
    Some(most_bytes.saturating_sub(counter.peak_bytes))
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
