//! `diff --max-growth`: by how much a figure may rise from one report to another.

use std::str::FromStr;

use super::obstacles;
use crate::diff::{Change, Diff};
use crate::format::{Layer, Report};
use crate::text::Size;

#[derive(Clone, Debug)]
pub struct AllowedIncrease {
    allowed: Amount,
    typed: String,
}

#[derive(Clone, Copy, Debug)]
enum Amount {
    Bytes(u64),
    Percent(f64),
}

impl FromStr for AllowedIncrease {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let allowed = match text.trim().strip_suffix('%') {
            Some(number) => {
                let percent = number.trim().parse().ok().filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
                Amount::Percent(percent.ok_or("expected a percentage such as 5%")?)
            }
            None => Amount::Bytes(text.parse::<Size>().map_err(|cause| format!("{cause}, or a percentage"))?.0),
        };
        Ok(Self { allowed, typed: text.to_owned() })
    }
}

impl AllowedIncrease {
    /// A message if the gate is broken or cannot be checked.
    pub fn check(&self, old: &Report, new: &Report, diff: &Diff) -> Option<String> {
        let mut figures = Vec::new();
        for part in &diff.parts {
            // NVML's figure is sampled and includes the context, so it differs between runs that are the same.
            for layer in part.layers.iter().filter(|layer| layer.layer != Layer::NVML) {
                figures.push((layer.peak_bytes, "peak", &layer.layer, &part.name));
                figures.extend(diff.same_run.then_some((layer.live_bytes, "live size", &layer.layer, &part.name)));
            }
        }
        // A rise from a peak that a failure had cut short need not be one.
        let is_comparable = diff.same_run || obstacles::ran_out(old, None).is_none();
        let broken = figures.into_iter().filter(|(change, ..)| is_comparable && self.is_exceeded_by(*change));
        let verdict = match broken.max_by_key(|(change, _, layer, _)| (change.change, layer.is_pool())) {
            Some((change, figure, layer, part)) => format!(
                "is broken: the {layer} {figure} ({part}) grew by {}, from {} to {}",
                Size(change.change.unsigned_abs() as u64),
                Size(change.old),
                Size(change.new)
            ),
            None => format!("cannot be checked: {}", obstacle(old, new, diff)?),
        };
        Some(format!("--max-growth {} {verdict}", self.typed))
    }

    fn is_exceeded_by(&self, change: Change) -> bool {
        match self.allowed {
            Amount::Bytes(bytes) => change.change > bytes.into(),
            Amount::Percent(percent) => change.change as f64 * 100.0 > change.old as f64 * percent,
        }
    }
}

fn obstacle(old: &Report, new: &Report, diff: &Diff) -> Option<String> {
    // Between two moments of one run, a failure before the first is part of both.
    let since_s = diff.same_run.then_some(old.duration_s);
    let why_unreliable = |name, report: &Report| {
        let unseen = || obstacles::ran_out(report, since_s).or_else(|| obstacles::hidden_pool(report));
        Some(format!("the {name} run {}", report.why_unreliable().map(str::to_owned).or_else(unseen)?))
    };
    let frameworks = |report: &Report| -> Vec<Layer> {
        let layers = report.usages().into_iter().flat_map(|joined| joined.usage.layers.keys());
        layers.filter(|layer| layer.is_pool()).cloned().collect()
    };
    why_unreliable("old", old).or_else(|| why_unreliable("new", new)).or_else(|| {
        if diff.same_run {
            (new.duration_s < old.duration_s).then(|| "the new report is the earlier one; swap them".to_owned())
        } else if new.exit.is_none() || (new.exit != old.exit && !new.succeeded()) {
            Some("the new run did not finish, so it may not have reached its peak".to_owned())
        } else {
            let present = frameworks(new);
            let lost = frameworks(old).into_iter().find(|layer| !present.contains(layer))?;
            Some(format!("the new run has no {lost} layer"))
        }
    })
}
