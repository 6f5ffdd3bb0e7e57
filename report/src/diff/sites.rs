//! Matches call sites across reports by file name and function, so that another checkout, or an edit that only
//! moves lines, changes nothing.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

use serde::Serialize;

use super::{Change, align};
use crate::format::{Layer, Site};
use crate::sites::Label;

#[derive(Serialize)]
pub struct SiteChange {
    pub layer: Layer,
    /// A file's or library's name, or "backward pass".
    pub source: String,
    pub function: String,
    /// It fills a framework's pool.
    pub is_cache: bool,
    pub old_line: Option<u32>,
    pub new_line: Option<u32>,
    pub at_peak_bytes: Change,
    pub live_bytes: Change,
}

impl SiteChange {
    pub fn label(&self) -> Label {
        Label { source: self.source.clone(), line: self.new_line.or(self.old_line), function: self.function.clone() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Line {
    number: Option<u32>,
    at_peak_bytes: u64,
    live_bytes: u64,
}

/// A layer, a source, a function, and whether it fills a pool.
type Function = (Layer, String, String, bool);

pub fn changes(sides: [&[Site]; 2], same_run: bool) -> Vec<SiteChange> {
    let mut changes = Vec::new();
    for ((layer, source, function, is_cache), lines) in align(sides.map(by_function)) {
        let lines = lines.map(|lines| lines.unwrap_or_default().into_values().collect());
        changes.extend(pair_lines(lines, same_run).into_iter().map(|pair| SiteChange {
            layer: layer.clone(),
            source: source.clone(),
            function: function.clone(),
            is_cache,
            old_line: pair[0].and_then(|line| line.number),
            new_line: pair[1].and_then(|line| line.number),
            at_peak_bytes: Change::of(pair, |line| line.at_peak_bytes),
            live_bytes: Change::of(pair, |line| line.live_bytes),
        }));
    }
    changes.retain(|site| site.at_peak_bytes.change != 0 || site.live_bytes.change != 0);
    changes
}

fn by_function(sites: &[Site]) -> BTreeMap<Function, BTreeMap<Option<u32>, Line>> {
    let mut functions: BTreeMap<Function, BTreeMap<Option<u32>, Line>> = BTreeMap::new();
    for site in sites.iter().filter(|site| site.at_peak_bytes > 0 || site.live_bytes > 0) {
        let Label { source, line: number, function } = Label::of(&site.stack, site.library.as_deref());
        let lines = functions.entry((site.layer.clone(), source, function, site.is_cache())).or_default();
        let line = lines.entry(number).or_insert(Line { number, ..Line::default() });
        line.at_peak_bytes = line.at_peak_bytes.saturating_add(site.at_peak_bytes);
        line.live_bytes = line.live_bytes.saturating_add(site.live_bytes);
    }
    functions
}

/// The lines of one function, each side in order. The surest matches are taken first.
fn pair_lines(mut sides: [Vec<Line>; 2], same_run: bool) -> Vec<[Option<Line>; 2]> {
    let mut pairs = Vec::new();
    let unmoved = sides[0].iter().map(|line| line.number).eq(sides[1].iter().map(|line| line.number));
    if !same_run && !unmoved {
        pairs.extend(take_alike(&mut sides, |line| *line));
        pairs.extend(take_alike(&mut sides, |line| (line.at_peak_bytes, line.live_bytes)));
        if sides[0].len() == sides[1].len() {
            pairs.extend(take_alike(&mut sides, |_| ()));
        }
    }
    pairs.extend(take_alike(&mut sides, |line| line.number));
    let [old, new] = sides;
    pairs.extend(old.into_iter().map(|line| [Some(line), None]));
    pairs.extend(new.into_iter().map(|line| [None, Some(line)]));
    pairs
}

/// Removes the lines that have the same key on both sides, and pairs them in order.
fn take_alike<K: Eq + Hash>([old, new]: &mut [Vec<Line>; 2], key: impl Fn(&Line) -> K) -> Vec<[Option<Line>; 2]> {
    let mut waiting: HashMap<K, VecDeque<Line>> = HashMap::new();
    for line in old.drain(..) {
        waiting.entry(key(&line)).or_default().push_back(line);
    }
    let mut pairs = Vec::new();
    new.retain(|line| {
        let partner = waiting.get_mut(&key(line)).and_then(VecDeque::pop_front);
        pairs.extend(partner.map(|partner| [Some(partner), Some(*line)]));
        partner.is_none()
    });
    old.extend(waiting.into_values().flatten());
    old.sort_by_key(|line| line.number);
    pairs
}
