//! Gives each line of growth the keepers of its blocks.

use std::collections::BTreeMap;

use crate::format::{Frame, Growth, Keeper, Search, Site};
use crate::sites::{Label, split_at_model};

const MOST_KEEPERS: usize = 4;

pub fn add_keepers<'a>(lines: impl Iterator<Item = &'a mut Growth>, search: &Search, sites: &[Site]) {
    let mut by_trail: BTreeMap<Vec<Label>, Vec<Keeper>> = BTreeMap::new();
    for kept in &search.found {
        for (share, site) in kept.sites.iter().filter_map(|share| Some((share, sites.get(share.site)?))) {
            let part = Keeper { live_bytes: share.live_bytes, live_blocks: share.live_blocks, ..kept.keeper.clone() };
            by_trail.entry(Label::trail(&site.stack)).or_default().push(part);
        }
    }
    for line in lines.filter(|line| line.layer == search.layer) {
        line.keepers = by_trail.get(&Label::trail(&line.stack)).map(|parts| {
            let mut keepers = summed(parts);
            keepers.truncate(MOST_KEEPERS);
            keepers
        });
    }
}

/// One for each variable, largest first.
pub fn summed<'a>(parts: impl IntoIterator<Item = &'a Keeper>) -> Vec<Keeper> {
    let mut sums: Vec<Keeper> = Vec::new();
    for part in parts {
        match sums.iter_mut().find(|sum| sum.is(part)) {
            Some(sum) => {
                sum.live_bytes = sum.live_bytes.saturating_add(part.live_bytes);
                sum.live_blocks = sum.live_blocks.saturating_add(part.live_blocks);
            }
            None => sums.push(part.clone()),
        }
    }
    sums.sort_by(Keeper::largest_first);
    sums
}

/// The one that keeps most of what grew at these lines.
pub fn main_keeper<'a>(lines: impl IntoIterator<Item = &'a Growth>) -> Option<Keeper> {
    summed(lines.into_iter().flat_map(|line| line.keepers.iter().flatten())).into_iter().next()
}

/// Whether a local variable of the model's call that is running in `stack` keeps it. Its passes were then the layers or
/// the time steps of that one call.
pub fn is_of_running_call(line: &Growth, stack: &[Frame]) -> bool {
    let (inside, outside) = split_at_model(stack);
    let function = main_keeper([line]).and_then(|keeper| keeper.function);
    let has_it = |frames: &[Frame]| frames.iter().any(|frame| frame.function == function);
    line.bytes_per_step.is_none() && function.is_some() && has_it(inside) && !has_it(outside)
}
