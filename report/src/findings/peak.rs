//! Names what dominates a peak, with the usual remedy.

use super::finding::{Finding, line_of};
use super::{settings, vocabulary};
use crate::format::{Category, JoinedUsage, Phase, Site, Usage, total};
use crate::sites::{Holding, passes_through};
use crate::text::Size;

/// Less is not worth a change to the program.
const NOTABLE_BYTES: u64 = 256 << 20;

struct PeakShare<'a> {
    sites: Vec<&'a Site>,
    bytes: u64,
    peak_bytes: u64,
}

pub(super) fn dominant(joined: JoinedUsage) -> Vec<Finding> {
    let all = [logits, activations, optimizer_state, optimizer_temporaries].map(|find| find(joined.usage));
    all.into_iter().flatten().chain(workspaces(joined)).collect()
}

impl<'a> PeakShare<'a> {
    fn of(usage: &'a Usage, chosen: impl Fn(&Site) -> bool) -> Option<Self> {
        let (layer, counter) = usage.main_layer()?;
        let sites: Vec<&Site> = usage.sites_of(layer).filter(|site| chosen(site)).collect();
        Some(Self { bytes: total(sites.iter().map(|site| site.at_peak_bytes)), sites, peak_bytes: counter.peak_bytes })
    }

    fn notable(self, percent: u64) -> Option<Self> {
        (self.bytes >= NOTABLE_BYTES.max(self.peak_bytes / 100 * percent)).then_some(self)
    }

    fn finding(&self, kind: &'static str, name: &str, remedy: String) -> Finding {
        let percent = self.bytes as f64 / self.peak_bytes as f64 * 100.0;
        let largest = Holding::of_sites(self.sites.iter().copied(), |site| site.at_peak_bytes).into_iter().next();
        Finding {
            kind,
            title: format!("{name} {} of the peak ({percent:.0}%).", Size(self.bytes)),
            sentences: vec![remedy],
            line: largest.and_then(|holding| line_of(&holding.label)),
            bytes: self.bytes,
            ..Finding::default()
        }
    }

    fn half_the_batch(&self, usage: &Usage) -> String {
        let accumulation = if has_gradients(usage) { ", with gradients accumulated over two," } else { "" };
        format!("Half the batch{accumulation} saves about {} of them.", Size(self.bytes / 2))
    }
}

fn has_gradients(usage: &Usage) -> bool {
    usage.categories.iter().any(|category| category.name == Category::Gradients)
}

fn is(site: &Site, category: Category) -> bool {
    site.category == Some(category.into())
}

fn activations(usage: &Usage) -> Option<Finding> {
    let words = vocabulary::size(usage);
    let part = PeakShare::of(usage, |site| is(site, Category::Activations) && !is_logits(site, words))?.notable(40)?;
    let checkpointing = if settings::checkpoints(usage) {
        ""
    } else {
        " Activation checkpointing (`torch.utils.checkpoint`) saves most of them, for one more forward pass."
    };
    let has_logits = usage.sites.iter().any(|site| is(site, Category::Activations) && is_logits(site, words));
    let subject = if has_logits { "Activations other than the logits take" } else { "Activations take" };
    Some(part.finding("activations", subject, part.half_the_batch(usage) + checkpointing))
}

fn is_logits(site: &Site, vocabulary: Option<u64>) -> bool {
    let of_a_batch =
        [Category::Activations, Category::Temporaries, Category::Other].into_iter().any(|one| is(site, one));
    of_a_batch && vocabulary.is_some() && site.largest.as_ref().and_then(|one| one.shape.last().copied()) == vocabulary
}

fn logits(usage: &Usage) -> Option<Finding> {
    let words = vocabulary::size(usage);
    let part = PeakShare::of(usage, |site| is_logits(site, words))?.notable(33)?;
    let largest = part.sites.iter().max_by_key(|site| site.at_peak_bytes)?.largest.as_ref()?;
    let name = format!("Logits and the loss's copies of them, such as {}{:?}, take", largest.dtype, largest.shape);
    // Without the checkpoint, each piece's logits would still be saved for the backward pass.
    let in_pieces = " Computing the last layer and the loss for a few rows at a time, each piece under \
                     `torch.utils.checkpoint`, saves most.";
    Some(part.finding("logits", &name, part.half_the_batch(usage) + if has_gradients(usage) { in_pieces } else { "" }))
}

fn optimizer_state(usage: &Usage) -> Option<Finding> {
    let part = PeakShare::of(usage, |site| is(site, Category::Optimizer))?.notable(33)?;
    let remedy = "An optimizer that keeps next to none, such as `torch.optim.Adafactor`, saves nearly all of it.";
    Some(part.finding("optimizer-state", "The optimizer's state takes", remedy.to_owned()))
}

/// The optimizers that work on all parameters at once make temporaries as large as all of them.
fn optimizer_temporaries(usage: &Usage) -> Option<Finding> {
    usage.main_layer().filter(|(_, counter)| counter.peak_phase == Some(Phase::Optimizer.into()))?;
    let in_step = |site: &Site| is(site, Category::Temporaries) && passes_through(&site.stack, "torch/optim/");
    let part = PeakShare::of(usage, in_step)?.notable(10)?;
    let functions = part.sites.iter().flat_map(|site| &site.stack).filter_map(|frame| frame.function.as_deref());
    let function = functions.into_iter().find(|function| function.starts_with("_multi_tensor_"))?;
    let name = format!("The optimizer's temporaries, in {function}, take");
    let remedy = "`foreach=False` makes them for one parameter at a time, which saves up to that much.";
    Some(part.finding("optimizer-temporaries", &name, remedy.to_owned()))
}

fn workspaces(joined: JoinedUsage) -> Option<Finding> {
    let part = PeakShare::of(joined.usage, |site| is(site, Category::Workspace))?;
    let part = if part.bytes > part.peak_bytes / 10 * 9 { part } else { part.notable(10)? };
    let mut remedy =
        "They are no leak: PyTorch keeps one for each thread and stream that has multiplied matrices.".to_owned();
    if !joined.process.settings.contains_key("CUBLAS_WORKSPACE_CONFIG") {
        remedy += " CUBLAS_WORKSPACE_CONFIG=:16:8 makes them small, and may slow cuBLAS down.";
    }
    Some(part.finding("workspaces", "cuBLAS's workspaces take", remedy))
}
