//! Decides which of a search's keepers hold memory for nothing. Each kind has its own evidence.

use std::cmp::Reverse;

use crate::format::{Frame, KeeperKind, Kept, KeptSite, Occasion, Search, Site, Waste, WasteKind, total};
use crate::sites::passes_through;

/// By the end of its second step a program has done all that it does in each: every optimizer has stepped, every graph
/// has been run backward, and an average of the weights has been updated.
const SETTLED_STEPS: u64 = 2;
/// A copy that was made under one of these was asked for as a copy.
const COPYING_FILES: [&str; 1] = ["/copy.py"];
pub const LOADING_FILES: [&str; 2] = ["/torch/serialization.py", "/safetensors/"];

/// `steps` is how many had ended by the failure, or by the end of the report. Largest first.
pub fn of_search(search: &Search, sites: &[Site], steps: u64) -> Vec<Waste> {
    let judge = |kept: &Kept| {
        let stack = kept.sites.first().and_then(|first| sites.get(first.site)).map_or(&[][..], |site| &site.stack);
        let amounts = [
            (WasteKind::Garbage, garbage(kept)),
            (WasteKind::SecondCopy, second_copy(kept, search, stack, steps)),
            (WasteKind::UnusedGraph, unused_graph(kept, search)),
            (WasteKind::UnusedGradients, kept.unused_gradient_bytes),
            (WasteKind::SmallView, small_view(kept, search)),
        ];
        let (kind, bytes) = amounts.into_iter().find(|(_, bytes)| *bytes > 0)?;
        let copy_of = kept.copy.as_ref().filter(|_| kind == WasteKind::SecondCopy).map(|copy| copy.of.clone());
        Some(Waste { kind: kind.into(), bytes, keeper: kept.keeper.clone(), copy_of, stack: stack.to_vec() })
    };
    let mut all: Vec<Waste> = search.found.iter().filter_map(judge).collect();
    all.sort_by_key(|waste| Reverse(waste.bytes));
    all
}

/// Of a run that went on. What the program holds from round to round is as of the newest search, since it may have been
/// freed after an earlier one. What it holds only within a step is as of the search that saw most of it.
pub fn of_run(searches: &[Search], sites: &[Site], steps: u64) -> Vec<Waste> {
    let is_newest =
        |search: &Search| !searches.iter().any(|other| other.layer == search.layer && other.at_s > search.at_s);
    let of_one = |search: &Search| {
        let recurs = |waste: &Waste| waste.kind == WasteKind::UnusedGraph || waste.kind == WasteKind::UnusedGradients;
        let mut all = of_search(search, sites, steps);
        all.retain(|waste| recurs(waste) || is_newest(search));
        all
    };
    let mut all: Vec<Waste> = searches.iter().flat_map(of_one).collect();
    all.sort_by_key(|waste| Reverse(waste.bytes));
    let mut distinct: Vec<Waste> = Vec::new();
    for waste in all {
        if !distinct.iter().any(|known| known.kind == waste.kind && known.keeper.is(&waste.keeper)) {
            distinct.push(waste);
        }
    }
    distinct
}

fn garbage(kept: &Kept) -> u64 {
    if kept.keeper.kind == KeeperKind::Garbage { kept.keeper.live_bytes } else { 0 }
}

/// A checkpoint that was loaded, or a model that was built and has never run.
fn second_copy(kept: &Kept, search: &Search, stack: &[Frame], steps: u64) -> u64 {
    let Some(copy) = &kept.copy else { return 0 };
    let is_under = |files: &[&str]| files.iter().any(|file| passes_through(stack, file));
    // In training, such a model may be an average or a teacher whose turn has not come yet.
    let has_had_its_turn = !search.has_optimizer || steps >= copy.seen_at_steps.saturating_add(SETTLED_STEPS);
    let is_forgotten = is_under(&LOADING_FILES) && !kept.is_model;
    let is_built_twice = kept.is_model && !is_under(&COPYING_FILES) && has_had_its_turn;
    if is_forgotten || is_built_twice { copy.bytes } else { 0 }
}

/// No backward pass has ever gone through its lines, and one cannot be about to.
fn unused_graph(kept: &Kept, search: &Search) -> u64 {
    if kept.keeper.kind != KeeperKind::Graph || kept.sites.iter().any(|site| site.run_backward) {
        return 0;
    }
    let in_eval = total(kept.sites.iter().filter(|site| site.in_eval).map(|site: &KeptSite| site.live_bytes));
    // A model in `eval()` can be trained too, or give gradients for its inputs.
    let may_train = search.has_trainable_input || (search.has_optimizer && search.steps == 0);
    let only_evaluates = in_eval > kept.keeper.live_bytes / 2 && !may_train && !search.cut_short;
    match () {
        _ if only_evaluates && search.occasion != Occasion::Backward => kept.keeper.live_bytes,
        // The weights that it was computed with have changed since.
        _ if search.steps >= SETTLED_STEPS => kept.earlier_step_bytes,
        _ => 0,
    }
}

/// Any loop holds a slice of its latest result for a while. A search that was cut short may have missed the whole.
fn small_view(kept: &Kept, search: &Search) -> u64 {
    if kept.keeper.live_blocks > 1 && !search.cut_short { kept.unviewed_bytes } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{UnusedCopy, made_up};

    fn kinds(search: &Search, file: &str, steps: u64) -> Vec<String> {
        let site = made_up::site(vec![Frame { file: Some(file.into()), ..Frame::default() }], None);
        of_search(search, &[site], steps).iter().map(|waste| waste.kind.to_string()).collect()
    }

    #[test]
    fn a_graph_in_eval_is_unused_unless_something_may_run_it() {
        let mut kept = made_up::kept("output", KeeperKind::Graph, 100);
        kept.sites[0].in_eval = true;
        let search = made_up::search(vec![kept]);
        assert_eq!(kinds(&search, "", 0), ["unused-graph"]);
        assert_eq!(kinds(&Search { has_optimizer: true, steps: 5, ..search.clone() }, "", 5), ["unused-graph"]);
        let mut run_later = search.clone();
        run_later.found[0].sites[0].run_backward = true;
        let first_step = Search { has_optimizer: true, ..search.clone() };
        for sound in [run_later, first_step, Search { has_trainable_input: true, ..search }] {
            assert!(kinds(&sound, "", 0).is_empty());
        }
    }

    #[test]
    fn a_graph_that_outlives_a_step_is_unused_once_all_optimizers_have_had_their_turn() {
        let search =
            made_up::search(vec![Kept { earlier_step_bytes: 60, ..made_up::kept("kept", KeeperKind::Graph, 100) }]);
        assert_eq!([1, 2].map(|steps| kinds(&Search { steps, ..search.clone() }, "", steps).len()), [0, 1]);
    }

    #[test]
    fn a_copy_is_waste_if_it_was_loaded_or_built_and_not_if_it_was_asked_for() {
        let copy = Some(UnusedCopy { of: "model".into(), bytes: 100, seen_at_steps: 0 });
        let count = |is_model, file, steps| {
            let kept = Kept { is_model, copy: copy.clone(), ..made_up::kept("other", KeeperKind::Variable, 100) };
            kinds(&Search { has_optimizer: true, ..made_up::search(vec![kept]) }, file, steps).len()
        };
        assert_eq!([count(false, "/env/torch/serialization.py", 0), count(true, "train.py", 2)], [1, 1]);
        assert_eq!([count(false, "train.py", 9), count(true, "/lib/copy.py", 9), count(true, "train.py", 1)], [0; 3]);
    }

    #[test]
    fn garbage_that_a_later_search_no_longer_finds_is_forgotten() {
        let early = made_up::search(vec![made_up::kept("", KeeperKind::Garbage, 100)]);
        let late = Search { at_s: 9.0, ..made_up::search(Vec::new()) };
        assert_eq!(of_run(std::slice::from_ref(&early), &[], 9).len(), 1);
        assert!(of_run(&[early, late], &[], 9).is_empty());
    }
}
