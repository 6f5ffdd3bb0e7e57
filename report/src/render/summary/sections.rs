//! Single sections about one running process, for the output of a notebook's cell.

use std::cmp::Reverse;
use std::str::FromStr;

use super::{categories, failure, usage};
use crate::contents;
use crate::findings::OutOfMemory;
use crate::format::{JoinedUsage, Layer, Report};
use crate::text::Style;
use crate::text::layout::{Cell, Layout, Tone};
use crate::wording::{self, Names};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// The latest out-of-memory, in full.
    Failure,
    /// What the process's highest peak was made of, and who held it.
    Peak,
    /// The same for what is live.
    Now,
}

impl FromStr for Section {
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

pub fn render_parts(report: &Report, pid: u32, sections: &[Section], style: Style) -> String {
    let mut layout = Layout::new(style);
    let mut own = report.usages();
    own.retain(|joined| joined.process.pid == pid && joined.process.running);
    if sections.contains(&Section::Failure) {
        let each = own.iter().filter_map(|joined| OutOfMemory::last_on(report, *joined));
        if let Some(latest) = each.max_by(|a, b| a.failure.at_s.total_cmp(&b.failure.at_s)) {
            failure::write(&mut layout, &latest);
        }
    }
    own.retain(|joined| joined.need_bytes() > 0 && sections != [Section::Failure]);
    for &joined in &own {
        let Some((layer, counter)) = joined.usage.main_layer() else { continue };
        if own.len() > 1 {
            layout.gap();
            layout.say(0, Tone::Strong, wording::capitalized(&Names::of(report).device_of(joined)));
        }
        // A peak that still stands would only repeat what is live.
        if sections.contains(&Section::Peak) && counter.peak_bytes > counter.live_bytes {
            if contents::are_telling(joined.usage, layer) {
                categories::write(&mut layout, joined, layer);
            }
            usage::sites(&mut layout, "Held at the peak", joined.usage, layer, |site| site.at_peak_bytes);
        } else if sections.contains(&Section::Now) && contents::are_telling(joined.usage, layer) {
            live_categories(&mut layout, joined, layer);
        }
        if sections.contains(&Section::Now) {
            usage::sites(&mut layout, "Held now", joined.usage, layer, |site| site.live_bytes);
        }
    }
    layout.finish()
}

fn live_categories(layout: &mut Layout, joined: JoinedUsage, layer: &Layer) {
    let mut live: Vec<_> = joined.usage.categories_of(layer).filter(|one| one.live_bytes > 0).collect();
    live.sort_by_key(|one| Reverse(one.live_bytes));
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
