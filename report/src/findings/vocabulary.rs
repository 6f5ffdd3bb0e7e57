//! Finds the size of a model's vocabulary. A shape alone does not tell it from the width of a hidden layer.

use crate::format::{Category, Largest, Module, Site, Usage};

/// The fewest words that a model's vocabulary is taken to have.
const FEWEST_WORDS: u64 = 8000;
/// PyTorch can hand out a block that is this much larger than its tensor.
const ROUNDING_BYTES: u64 = 2 << 20;
/// PyTorch's operators that turn scores into probabilities have one of these in their names.
const SCORING_OPERATORS: [&str; 2] = ["softmax", "cross_entropy"];

/// The rows of the largest matrix of weights in which words are looked up, or whose output is scored.
pub(super) fn size(usage: &Usage) -> Option<u64> {
    let parameters = usage.sites.iter().filter(|site| site.category == Some(Category::Parameters.into()));
    let words = |weights: &Largest| {
        let [rows, _] = weights.shape[..] else { return None };
        let is_vocabulary = || {
            usage.modules.iter().any(|module| embeds_with(module, weights))
                || usage.sites.iter().any(|site| scores(site, rows))
        };
        (rows >= FEWEST_WORDS && is_vocabulary()).then_some(rows)
    };
    parameters.filter_map(|site| words(site.largest.as_ref()?)).max()
}

fn embeds_with(module: &Module, weights: &Largest) -> bool {
    let own_bytes = module.at_peak_bytes.get(&Category::Parameters.into());
    module.class.ends_with("Embedding") && own_bytes.is_some_and(|own| own.abs_diff(weights.bytes) < ROUNDING_BYTES)
}

/// A tensor's method has no frame of its own, so it shows only in the text of the line.
fn scores(site: &Site, words: u64) -> bool {
    let Some((frame, largest)) = site.stack.first().zip(site.largest.as_ref()) else { return false };
    let names_operator = |text: &String| SCORING_OPERATORS.iter().any(|name| text.contains(name));
    // Attention takes a softmax too, over a square for each head.
    let is_attention = matches!(largest.shape[..], [.., _, rows, columns] if rows == columns);
    largest.shape.last() == Some(&words)
        && !is_attention
        && frame.function.iter().chain(&frame.text).any(names_operator)
}
