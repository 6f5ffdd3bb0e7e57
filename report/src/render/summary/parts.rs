//! Single sections about one running process, for the output of a notebook's cell.

use std::cmp::Reverse;
use std::str::FromStr;

use super::{categories, failure, usage};
use crate::contents;
use crate::findings::OutOfMemory;
use crate::format::{Layer, Placed, Report};
use crate::sorting::Sort;
use crate::text::Style;
use crate::text::layout::{Cell, Layout, Tone};
use crate::wording::{self, Names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The latest out-of-memory, in full.
    Failure,
    /// What the process's highest peak was made of, and who held it.
    Peak,
    /// The same for what is live.
    Now,
}

impl FromStr for Part {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "failure" => Ok(Self::Failure),
            "peak" => Ok(Self::Peak),
            "now" => Ok(Self::Now),
            _ => Err("use failure, peak or now"),
        }
    }
}

pub fn render_parts(report: &Report, pid: u32, parts: &[Part], style: Style) -> String {
    let mut layout = Layout::new(style);
    let mut own = report.usages();
    own.retain(|placed| placed.process.pid == pid && placed.process.running);
    if parts.contains(&Part::Failure) {
        let each = own.iter().filter_map(|placed| OutOfMemory::last_on(report, *placed));
        if let Some(latest) = each.max_by(|a, b| a.failure.at_s.total_cmp(&b.failure.at_s)) {
            failure::write(&mut layout, &latest);
        }
    }
    own.retain(|placed| placed.need_bytes() > 0 && parts != [Part::Failure]);
    for &placed in &own {
        let Some((layer, counter)) = placed.usage.main_layer() else { continue };
        if own.len() > 1 {
            layout.gap();
            layout.say(0, Tone::Strong, wording::capitalized(&Names::of(report).device_of(placed)));
        }
        // A peak that still stands would only repeat what is live.
        if parts.contains(&Part::Peak) && counter.peak_bytes > counter.live_bytes {
            if contents::are_telling(placed.usage, layer) {
                categories::write(&mut layout, placed, layer);
            }
            usage::sites(&mut layout, "Held at the peak", placed.usage, layer, |site| site.at_peak_bytes);
        } else if parts.contains(&Part::Now) && contents::are_telling(placed.usage, layer) {
            live_categories(&mut layout, placed, layer);
        }
        if parts.contains(&Part::Now) {
            usage::sites(&mut layout, "Held now", placed.usage, layer, |site| site.live_bytes);
        }
    }
    layout.finish()
}

fn live_categories(layout: &mut Layout, placed: Placed, layer: &Layer) {
    let mut live: Vec<_> = placed.usage.categories_of(layer).filter(|one| one.live_bytes > 0).collect();
    live.order_by_key(|one| Reverse(one.live_bytes));
    if let Some(first) = live.first() {
        layout.gap();
        layout.say(
            2,
            Tone::Strong,
            if first.exact { "In use now" } else { "In use now (the categories are not exact)" },
        );
        let rows = live.iter().map(|one| vec![Cell::size(one.live_bytes), Cell::text(&one.name)]);
        layout.table(4, &rows.collect::<Vec<_>>());
    }
}
