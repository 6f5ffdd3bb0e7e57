//! What the chart of one process on one device shows.

use std::ptr;

use serde_json::{Value, json};

use super::colours;
use crate::format::{Cause, Growth, Layer, Timeline, Usage, total};
use crate::sites::Label;
use crate::text::Size;
use crate::verdicts::Growing;
use crate::{contents, wording};

/// Neighbouring intervals merge into their highest value, so a spike keeps its height.
pub fn describe(usage: &Usage, growing: &[Growing], most_points: usize) -> Value {
    let timeline = &usage.timeline;
    let merged = timeline.layers.values().map(Vec::len).max().unwrap_or(0).div_ceil(most_points).max(1);
    let highest =
        |values: &[Option<u64>]| values.chunks(merged).map(|run| run.iter().flatten().max().copied()).collect();
    let series: Vec<(&Layer, Vec<Option<u64>>)> =
        timeline.layers.iter().map(|(layer, values)| (layer, highest(values))).collect();
    let is_stacked = usage.layers.keys().any(|layer| contents::are_telling(usage, layer));
    json!({
        "start": timeline.start_s,
        "interval": timeline.interval_s * merged as f64,
        "series": series,
        "categories": if is_stacked { categories(timeline, merged) } else { Vec::new() },
        "steps": timeline.steps.iter().map(|end| (end.step, end.ended_s)).collect::<Vec<_>>(),
        "growth": growth(usage, growing),
    })
}

/// Merged intervals take all their categories from the one whose sum is highest, so that they still add up.
fn categories(timeline: &Timeline, merged: usize) -> Vec<Value> {
    let length = timeline.categories.values().map(Vec::len).min().unwrap_or(0);
    let sum_at = |index: &usize| total(timeline.categories.values().map(|values| values[*index]));
    let runs = (0..length).step_by(merged).map(|first| first..length.min(first + merged));
    let chosen: Vec<usize> = runs.filter_map(|run| run.max_by_key(sum_at)).collect();
    let series = timeline.categories.iter().map(|(category, values)| {
        let values: Vec<u64> = chosen.iter().map(|index| values[*index]).collect();
        json!({ "name": category, "colour": colours::of_category(category), "values": values })
    });
    series.collect()
}

/// A slope for each layer that the findings say grew, be it to the end or until a failure.
fn growth(usage: &Usage, growing: &[Growing]) -> Vec<Value> {
    let own = growing.iter().filter(|one| one.joined.is_some_and(|joined| ptr::eq(joined.usage, usage)));
    let slopes: Vec<Value> = own.map(|one| slope(one.layer, &one.lines)).collect();
    let failures = usage.failures.iter().rev();
    let mut grown = failures.filter(|one| one.cause == Some(Cause::Growth.into()) && !one.growth.is_empty());
    match grown.next() {
        Some(failure) if slopes.is_empty() => vec![slope(&failure.layer, &Vec::from_iter(&failure.growth))],
        _ => slopes,
    }
}

/// `lines` has the largest first, and is not empty.
fn slope(layer: &Layer, lines: &[&Growth]) -> Value {
    let duration_s = |line: &&Growth| line.grown_bytes as f64 / line.bytes_per_s.max(1) as f64;
    let (_, unit) = lines[0].rate();
    let rates = lines.iter().map(|line| line.rate()).filter(|rate| rate.1 == unit);
    let rate = format!("+{} each {unit}", Size(total(rates.map(|(bytes, _)| bytes))));
    let place = Label::of(&lines[0].stack, lines[0].library.as_deref()).place();
    let others = match lines.len() - 1 {
        0 => String::new(),
        others => format!(" and {}", wording::count(others, "other line")),
    };
    json!({
        "layer": layer,
        "since": lines.iter().map(|line| line.since_s).reduce(f64::min),
        "duration": lines.iter().map(duration_s).reduce(f64::max),
        "bytes": total(lines.iter().map(|line| line.grown_bytes)),
        "words": format!("{rate} at {place}{others}"),
    })
}
