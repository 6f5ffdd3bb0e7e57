//! Puts keepers in words: their names, what they hold, and what to do about one that keeps gaining memory.

use std::collections::BTreeMap;

use super::finding::line_of;
use crate::format::{Category, Keeper, KeeperKind, Kept, Occasion, Search, Site, Usage};
use crate::sites::Label;
use crate::wording;

/// One row of a table of keepers.
pub struct Row {
    pub bytes: u64,
    /// A path, or words for what has none.
    pub name: String,
    /// Such as `in train(): activations, made at train.py:41`.
    pub detail: String,
}

pub fn rows(search: &Search, sites: &[Site]) -> Vec<Row> {
    let row = |kept: &Kept| {
        let keeper = &kept.keeper;
        let function = function(keeper).map(|function| format!("in {function}: ")).unwrap_or_default();
        let made_at =
            made_at(kept, sites).filter(|_| !kept.is_model && !kept.is_optimizer).map(|line| format!("made at {line}"));
        let detail: Vec<String> = [contents(kept, sites), made_at].into_iter().flatten().collect();
        Row { bytes: keeper.live_bytes, name: row_name(keeper, search), detail: function + &detail.join(", ") }
    };
    search.found.iter().map(row).collect()
}

fn row_name(keeper: &Keeper, search: &Search) -> String {
    let words = match keeper.kind.known() {
        Some(KeeperKind::Garbage) => "(garbage)",
        Some(KeeperKind::Native) if search.cut_short => "(not reached)",
        Some(KeeperKind::Native) => "(no variable)",
        _ => "(other variables)",
    };
    keeper.path.clone().or_else(|| keeper.cycle.clone()).unwrap_or_else(|| words.to_owned())
}

/// Such as `parameters and gradients`.
fn contents(kept: &Kept, sites: &[Site]) -> Option<String> {
    match kept.keeper.kind.known() {
        Some(KeeperKind::Graph) => return Some("its autograd graph".to_owned()),
        Some(KeeperKind::Garbage) => return Some("garbage".to_owned()),
        _ if kept.is_optimizer => return Some("the optimizer's state".to_owned()),
        _ if kept.is_model => return Some("the model's weights, with any gradients".to_owned()),
        Some(KeeperKind::Native) => {}
        _ => return None,
    }
    let category = sites.get(kept.sites.first()?.site)?.category.as_ref()?;
    (*category != Category::Other).then(|| category.to_string())
}

/// The user's line that made most of its blocks.
pub(super) fn made_at(kept: &Kept, sites: &[Site]) -> Option<String> {
    let mut by_line: BTreeMap<String, u64> = BTreeMap::new();
    for share in &kept.sites {
        if let Some(line) = sites.get(share.site).and_then(|site| line_of(&Label::of(&site.stack, None))) {
            let sum = by_line.entry(line).or_default();
            *sum = sum.saturating_add(share.live_bytes);
        }
    }
    by_line.into_iter().max_by_key(|(_, bytes)| *bytes).map(|(line, _)| line)
}

/// Of the latest search in each layer.
pub fn latest_searches(usage: &Usage) -> Vec<&Search> {
    let mut latest: BTreeMap<_, &Search> = BTreeMap::new();
    for search in usage.searches.iter().chain(usage.failures.iter().flat_map(|failure| &failure.search)) {
        latest
            .entry(&search.layer)
            .and_modify(|known| *known = if search.at_s >= known.at_s { search } else { known })
            .or_insert(search);
    }
    latest.into_values().collect()
}

/// Such as `after step 12`.
pub fn moment(search: &Search) -> String {
    let after = format!("after {}", wording::duration(search.at_s));
    let moment = match search.occasion.known() {
        Some(Occasion::Failure) => "when memory ran out".to_owned(),
        Some(Occasion::Backward) => "before the first backward pass".to_owned(),
        Some(Occasion::Evaluation) => format!("in an evaluation {after}"),
        Some(Occasion::Round) if search.steps > 0 => format!("after step {}", search.steps),
        _ => after,
    };
    if search.cut_short { format!("{moment} (the search was cut short)") } else { moment }
}

/// Such as "`self.history` in add()". None for what has no variable.
pub(super) fn name(keeper: &Keeper) -> Option<String> {
    let function = function(keeper).map(|function| format!(" in {function}")).unwrap_or_default();
    keeper.path.as_ref().map(|path| format!("`{path}`{function}"))
}

/// Such as `train()`, or `forward() of torch`.
fn function(keeper: &Keeper) -> Option<String> {
    let owner = keeper.package.as_ref().map(|package| format!(" of {package}")).unwrap_or_default();
    keeper.function.as_ref().map(|function| format!("{function}(){owner}"))
}

/// For a keeper whose blocks pile up. None if it has no variable.
pub(super) fn remedy(keeper: &Keeper) -> Option<String> {
    let path = keeper.path.as_deref()?;
    let hooked =
        ["._forward_hooks", "._forward_pre_hooks", "._backward_hooks"].iter().find_map(|hooks| path.split_once(hooks));
    let remedy = match hooked {
        Some((module, _)) => {
            return Some(format!(
                "A hook on `{module}` stores them, and stays until it is removed. Call `.remove()` on the handle that \
                 registering it gave, or clear what it stores."
            ));
        }
        _ if path.contains("__traceback__") || path.contains("Error>") => {
            "An exception keeps the variables of every function that it came through. Keep only its text."
        }
        _ if path.ends_with("<cache>") => {
            "That cache keeps each argument and result. Give it a small `maxsize`, or remove it."
        }
        _ if path == "Out" || path.starts_with("Out[") => "The notebook keeps each cell's result. Run `%reset -f out`.",
        _ if keeper.kind == KeeperKind::Graph => {
            "Its tensors keep all that was saved to compute them. Store their `.item()` or `.detach()` there, and evaluate \
             under `torch.no_grad()`."
        }
        _ => return None,
    };
    Some(remedy.to_owned())
}
