//! The table of a job with several processes: a row for each on each device, the worst first.

use std::collections::BTreeSet;

use crate::format::{JoinedUsage, Layer, Report};
use crate::text::layout::{Cell, Layout, Tone, shorten};
use crate::wording::Names;
use crate::{findings, wording};

/// A longer table keeps only its top and its bottom.
const MOST_ROWS: usize = 16;
const TOP_ROWS: usize = 8;
const BOTTOM_ROWS: usize = 2;
const MOST_SHARED_DEVICES: usize = 4;

pub fn write(layout: &mut Layout, report: &Report, by_need: &[JoinedUsage]) {
    let names = Names::of(report);
    let Some(balance) = findings::balance(by_need, names) else { return };
    layout.gap();
    layout.say(0, Tone::Strong, balance);

    let allocating: Vec<JoinedUsage> = by_need.iter().copied().filter(|joined| joined.need_bytes() > 0).collect();
    let left_out = if allocating.len() > MOST_ROWS { TOP_ROWS..allocating.len() - BOTTOM_ROWS } else { 0..0 };
    let shown = [&allocating[..left_out.start], &allocating[left_out.end..]].concat();
    let columns = Columns::for_rows(&shown, names);
    let mut rows: Vec<Vec<Cell>> = shown.iter().map(|joined| columns.row(*joined)).collect();
    if !left_out.is_empty() {
        rows.insert(left_out.start, vec![Cell::text(format_args!("{} more", left_out.len())).toned(Tone::Faint)]);
    }
    rows.insert(0, columns.head());
    layout.gap();
    layout.table(2, &rows);

    let shared = findings::shared_devices(report, names);
    if !shared.is_empty() {
        layout.gap();
    }
    for sentence in shared.iter().take(MOST_SHARED_DEVICES) {
        layout.say(2, Tone::Plain, sentence);
    }
}

struct Columns<'a> {
    names: Names,
    layers: Vec<&'a Layer>,
    /// Commands take the place of bars where they are what tells processes apart.
    commands: bool,
    /// What the main layer holds now.
    now: bool,
}

impl<'a> Columns<'a> {
    fn for_rows(rows: &[JoinedUsage<'a>], names: Names) -> Self {
        let layers: BTreeSet<&Layer> = rows.iter().flat_map(|joined| joined.usage.layers.keys()).collect();
        let mut layers: Vec<&Layer> = layers.into_iter().collect();
        layers.sort_by_key(|layer| layer.order());
        let differ = rows.windows(2).any(|pair| pair[0].process.command != pair[1].process.command);
        let commands = differ && rows.iter().any(|joined| joined.process.rank.is_none());
        Self { names, layers, commands, now: rows.iter().any(|joined| joined.process.running) }
    }

    fn head(&self) -> Vec<Cell> {
        let mut cells = vec![Cell::text("peak of"), Cell::text(if self.names.several_hosts { "host" } else { "" })];
        cells.push(Cell::figure("GPU"));
        cells.extend(self.layers.iter().map(Cell::figure));
        cells.push(Cell::figure(if self.now { "in use now" } else { "" }));
        cells.push(if self.commands { Cell::text("command") } else { Cell::figure("of the card") });
        cells.into_iter().map(|cell| cell.toned(Tone::Faint)).collect()
    }

    fn row(&self, joined: JoinedUsage) -> Vec<Cell> {
        let JoinedUsage { process, usage, device } = joined;
        let index = device.and_then(|device| device.nvml_index);
        let mut cells = vec![
            Cell::text(self.names.process(process)),
            Cell::text(if self.names.several_hosts { shorten(&process.host, 20) } else { String::new() }),
            Cell::figure(index.map_or_else(|| format!("cuda:{}", usage.ordinal), |index| index.to_string())),
        ];
        cells.extend(self.layers.iter().map(|layer| {
            Cell::figure(
                usage.layers.get(layer).map_or_else(|| "-".to_owned(), |counter| wording::peak(usage, layer, counter)),
            )
        }));
        cells.push(match usage.main_layer() {
            Some((_, counter)) if process.running => Cell::size(counter.live_bytes),
            _ => Cell::figure(if self.now { "ended" } else { "" }).toned(Tone::Faint),
        });
        let held_bytes = joined.need_bytes().max(usage.peak_bytes(&Layer::DRIVER)).max(usage.peak_bytes(&Layer::NVML));
        cells.push(match joined.capacity_bytes() {
            _ if self.commands => Cell::text(wording::short_command(&process.command)),
            Some(capacity_bytes) => Cell::bar(held_bytes, capacity_bytes),
            None => Cell::default(),
        });
        cells
    }
}
