//! Matches call sites across reports by file name and function, so that another checkout, or an edit that only
//! moves lines, changes nothing.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

use serde::Serialize;

use super::{Change, align};
use crate::format::{Layer, Site};
use crate::sites::{Label, Namesakes};

#[derive(Serialize)]
pub struct SiteChange {
    pub layer: Layer,
    /// It fills a framework's pool.
    pub is_cache: bool,
    #[serde(flatten)]
    pub line: LineChange,
    /// Where within the packages that the line called.
    pub inside: Vec<LineChange>,
}

#[derive(Serialize)]
pub struct LineChange {
    /// A file's or library's name, or "backward pass".
    pub source: String,
    pub function: String,
    pub old_line: Option<u32>,
    pub new_line: Option<u32>,
    pub text: Option<String>,
    pub at_peak_bytes: Change,
    pub live_bytes: Change,
}

impl LineChange {
    pub fn label(&self) -> Label {
        let (source, function, text) = (self.source.clone(), self.function.clone(), self.text.clone());
        Label { source, line: self.new_line.or(self.old_line), function, text, path: None }
    }

    fn is_any(&self) -> bool {
        self.at_peak_bytes.change != 0 || self.live_bytes.change != 0
    }
}

/// The sites that one line stands for.
#[derive(Default)]
struct Line<'a> {
    number: Option<u32>,
    text: Option<String>,
    at_peak_bytes: u64,
    live_bytes: u64,
    sites: Vec<&'a Site>,
}

type Labelled<'a> = Vec<(Label, &'a Site)>;

pub fn changes(sides: [&[Site]; 2], same_run: bool) -> Vec<SiteChange> {
    let labelled = sides
        .map(|sites| Vec::from_iter(sites.iter().map(|site| (Label::of(&site.stack, site.library.as_deref()), site))));
    let by_kind = with_namesakes_apart(labelled).map(|labelled| {
        let mut kinds: BTreeMap<(&Layer, bool), Labelled> = BTreeMap::new();
        for (label, site) in labelled.into_iter().filter(|(_, site)| site.at_peak_bytes > 0 || site.live_bytes > 0) {
            kinds.entry((&site.layer, site.is_cache())).or_default().push((label, site));
        }
        kinds
    });
    let mut changes = Vec::new();
    for ((layer, is_cache), sides) in align(by_kind) {
        for (line, sites) in line_changes(sides.map(Option::unwrap_or_default), same_run) {
            let inside: Vec<_> = line_changes(sites.map(labelled_inside), same_run).map(|(inside, _)| inside).collect();
            let inside: Vec<_> = inside.into_iter().filter(LineChange::is_any).collect();
            if line.is_any() {
                changes.push(SiteChange { layer: layer.clone(), is_cache, line, inside });
            }
        }
    }
    changes
}

fn with_namesakes_apart(mut sides: [Labelled; 2]) -> [Labelled; 2] {
    let namesakes = [0, 1].map(|side| Namesakes::among(sides[side].iter().map(|(label, _)| label)));
    for (side, labelled) in sides.iter_mut().enumerate() {
        for (label, _) in labelled {
            namesakes[side].rename(label);
            namesakes[1 - side].rename_alike(label);
        }
    }
    sides
}

fn labelled_inside(sites: Vec<&Site>) -> Labelled<'_> {
    sites.into_iter().filter_map(|site| Some((Label::beneath(&site.stack, site.library.as_deref())?, site))).collect()
}

/// Each with the sites of its old and its new side.
fn line_changes(sides: [Labelled<'_>; 2], same_run: bool) -> impl Iterator<Item = (LineChange, [Vec<&Site>; 2])> {
    align(sides.map(by_function)).into_iter().flat_map(move |((source, function), lines)| {
        let lines = lines.map(|lines| lines.unwrap_or_default().into_values().collect());
        pair_lines(lines, same_run).into_iter().map(move |pair| {
            let [old, new] = pair.each_ref().map(Option::as_ref);
            let change = LineChange {
                source: source.clone(),
                function: function.clone(),
                old_line: old.and_then(|line| line.number),
                new_line: new.and_then(|line| line.number),
                text: new.or(old).and_then(|line| line.text.clone()),
                at_peak_bytes: Change::of([old, new], |line| line.at_peak_bytes),
                live_bytes: Change::of([old, new], |line| line.live_bytes),
            };
            (change, pair.map(|line| line.unwrap_or_default().sites))
        })
    })
}

/// By source and function, and then by line.
fn by_function(labelled: Labelled<'_>) -> BTreeMap<(String, String), BTreeMap<Option<u32>, Line<'_>>> {
    let mut functions: BTreeMap<_, BTreeMap<_, Line>> = BTreeMap::new();
    for (Label { source, line: number, function, text, .. }, site) in labelled {
        let lines = functions.entry((source, function)).or_default();
        let line = lines.entry(number).or_insert(Line { number, text, ..Line::default() });
        line.at_peak_bytes = line.at_peak_bytes.saturating_add(site.at_peak_bytes);
        line.live_bytes = line.live_bytes.saturating_add(site.live_bytes);
        line.sites.push(site);
    }
    functions
}

/// The lines of one function, each side in order. The surest matches are taken first.
fn pair_lines(mut sides: [Vec<Line<'_>>; 2], same_run: bool) -> Vec<[Option<Line<'_>>; 2]> {
    let mut pairs = Vec::new();
    if !same_run {
        pairs.extend(take_alike(&mut sides, |line| Some((line.number, line.text.clone()?))));
        pairs.extend(take_alike(&mut sides, |line| line.text.clone()));
    }
    let unmoved = sides[0].iter().map(|line| line.number).eq(sides[1].iter().map(|line| line.number));
    if !same_run && !unmoved {
        pairs.extend(take_alike(&mut sides, |line| Some((line.number, line.at_peak_bytes, line.live_bytes))));
        pairs.extend(take_alike(&mut sides, |line| Some((line.at_peak_bytes, line.live_bytes))));
        if sides[0].len() == sides[1].len() {
            pairs.extend(take_alike(&mut sides, |_| Some(())));
        }
    }
    pairs.extend(take_alike(&mut sides, |line| Some(line.number)));
    let [old, new] = sides;
    pairs.extend(old.into_iter().map(|line| [Some(line), None]));
    pairs.extend(new.into_iter().map(|line| [None, Some(line)]));
    pairs
}

/// Removes the lines that have the same key on both sides, and pairs them in order. A line without a key stays.
fn take_alike<'a, K: Eq + Hash>(
    [old, new]: &mut [Vec<Line<'a>>; 2],
    key: impl Fn(&Line) -> Option<K>,
) -> Vec<[Option<Line<'a>>; 2]> {
    let mut waiting: HashMap<Option<K>, VecDeque<Line>> = HashMap::new();
    for line in old.drain(..) {
        waiting.entry(key(&line)).or_default().push_back(line);
    }
    let mut pairs = Vec::new();
    for line in std::mem::take(new) {
        match key(&line).and_then(|key| waiting.get_mut(&Some(key))?.pop_front()) {
            Some(partner) => pairs.push([Some(partner), Some(line)]),
            None => new.push(line),
        }
    }
    old.extend(waiting.into_values().flatten());
    old.sort_by_key(|line| line.number);
    pairs
}
