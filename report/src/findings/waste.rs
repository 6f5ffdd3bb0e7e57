//! Says what memory is held for nothing, by which variable, from which line, and how to be rid of it.

use super::finding::{Evidence, Finding, line_of};
use super::keepers;
use crate::format::{JoinedUsage, Waste, WasteKind, total};
use crate::sites::{Label, is_users, split_at_model};
use crate::text::Size;

/// In a run that fitted, less than this part of the peak or than this size is not worth a change.
const NOTABLE_PART: u64 = 20;
const NOTABLE_BYTES: u64 = 16 << 20;
/// A keeper is named beside the largest if it has at least this part of what that has.
const NAMED_PART: u64 = 8;
const MOST_NAMED: usize = 3;

/// One for each kind, in a run that fitted.
pub(super) fn waste(joined: JoinedUsage) -> Vec<Finding> {
    let peak_bytes = joined.usage.main_layer().map_or(0, |(_, counter)| counter.peak_bytes);
    let mut all = by_kind(&joined.usage.waste);
    all.retain(|finding| finding.bytes >= NOTABLE_BYTES.max(peak_bytes / NOTABLE_PART));
    all.into_iter().map(|finding| Finding { title: format!("Waste: {}", finding.title), ..finding }).collect()
}

/// Largest first.
pub(super) fn by_kind<'a>(all: impl IntoIterator<Item = &'a Waste> + Clone) -> Vec<Finding> {
    let of_kind =
        |kind: WasteKind| describe(kind, &Vec::from_iter(all.clone().into_iter().filter(|waste| waste.kind == kind)));
    let mut findings: Vec<Finding> = WasteKind::ALL.into_iter().filter_map(of_kind).collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.bytes));
    findings
}

/// `all` are of that kind, largest first.
fn describe(kind: WasteKind, all: &[&Waste]) -> Option<Finding> {
    let (first, bytes) = (*all.first()?, total(all.iter().map(|waste| waste.bytes)));
    let named = all.iter().filter(|waste| waste.bytes >= first.bytes / NAMED_PART).take(MOST_NAMED);
    let names: Vec<String> = match kind {
        WasteKind::Garbage => named.filter_map(|waste| Some(format!("`{}`", waste.keeper.cycle.as_ref()?))).collect(),
        _ => named.filter_map(|waste| keepers::name(&waste.keeper)).collect(),
    };
    let (keeps, is) = if names.len() > 1 { ("keep", "are") } else { ("keeps", "is") };
    let (who, size, line) = (listed(&names), Size(bytes), line_of_call(first));
    let made_at = line.as_ref().map(|line| format!(", made at {line}")).unwrap_or_default();
    let variable = first.keeper.path.as_deref().unwrap_or_default();
    let (title, fix) = match kind {
        WasteKind::UnusedGraph => (
            format!("{who} {keeps} {size} in autograd graphs that nothing runs backward{made_at}."),
            "Run that forward pass under `torch.no_grad()`. `eval()` does not stop a graph from being recorded."
                .to_owned(),
        ),
        WasteKind::UnusedGradients => (
            format!("{who} {is} given gradients that no optimizer uses. They and what is saved for them take {size}."),
            format!(
                "Freeze the parameters that are not trained{} with `requires_grad_(False)`, or give them to the optimizer \
                 if they should be.",
                line.as_ref().map(|line| format!(" (made at {line})")).unwrap_or_default()
            ),
        ),
        WasteKind::SecondCopy => (
            format!(
                "{who} {is} a second copy of the weights of `{}`, {size}{made_at}, which the program has not used since.",
                first.copy_of.as_deref().unwrap_or_default()
            ),
            match variable.split_once('[') {
                _ if !first.stack.iter().any(|frame| frame.file.as_deref().is_some_and(is_loader)) => {
                    format!("Build the model once and share it, or `del {variable}`.")
                }
                split => format!(
                    "`del {}` once it has been loaded into the model, or load it with `map_location=\"cpu\"`.",
                    split.map_or(variable, |(name, _)| name)
                ),
            },
        ),
        WasteKind::Garbage => (
            format!(
                "{size}{made_at}, is kept only by objects that refer to each other and that nothing reaches: {who}."
            ),
            "Python frees those only now and then. Break the cycle when such an object has been used, by setting that \
             attribute to `None`, or call `gc.collect()`."
                .to_owned(),
        ),
        WasteKind::SmallView => (
            format!("{who} {keeps} small slices of large tensors{made_at}, and with them the other {size} of those."),
            "Store the slice's `.clone()`, which has only its own elements.".to_owned(),
        ),
    };
    let row = |waste: &&Waste| {
        let name = waste.keeper.path.as_ref().or(waste.keeper.cycle.as_ref()).cloned().unwrap_or_default();
        Evidence::new(waste.bytes, name, line_of_call(waste).unwrap_or_default())
    };
    let is_spread = all.get(1).is_some_and(|second| second.bytes >= first.bytes / NAMED_PART);
    let evidence = if is_spread { Evidence::few(all.iter().map(row), "variable") } else { Vec::new() };
    Some(Finding { kind: kind.name(), is_fault: true, title, sentences: vec![fix], evidence, line, bytes })
}

fn is_loader(file: &str) -> bool {
    crate::verdicts::LOADING_FILES.iter().any(|part| file.contains(part))
}

/// The line to change. For a graph that is where it was called for, and not a line of the model's own code.
fn line_of_call(waste: &Waste) -> Option<String> {
    let (_, outside) = split_at_model(&waste.stack);
    let stack =
        if waste.kind == WasteKind::UnusedGraph && outside.iter().any(is_users) { outside } else { &waste.stack };
    let trail: Vec<String> =
        stack.iter().filter(|frame| is_users(frame)).filter_map(|frame| line_of(&Label::of_frame(frame))).collect();
    match &trail[..] {
        [inner, .., outer] if waste.kind == WasteKind::SecondCopy => Some(format!("{inner} from {outer}")),
        _ => line_of(&Label::of(stack, None)),
    }
}

fn listed(names: &[String]) -> String {
    match names {
        [] => "the program".to_owned(),
        [only] => only.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}
