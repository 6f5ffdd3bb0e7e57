//! The causes that lie in what the program itself needs.

use super::said;
use crate::findings::finding::{Finding, line_of};
use crate::findings::{OutOfMemory, settings, waste};
use crate::format::{Category, Frame, Largest, Layer, Phase, total};
use crate::sites::{Label, passes_through, split_at_model};
use crate::text::Size;
use crate::verdicts;

/// What holds more than this part of the memory in use is worth naming.
pub(super) const NOTABLE_PART: u64 = 5;
/// An input that is less than this many times the largest that fitted is not worth mentioning.
const NOTABLE_RISE: f64 = 1.1;
const SERVERS_REMEDY: &str = "Give the server a shorter context, fewer requests at once or a quantised cache. If the \
    weights alone fill the card, quantise them or split them over several cards.";

impl OutOfMemory<'_> {
    pub(super) fn size(&self) -> Finding {
        let failure = self.failure;
        if self.joined.capacity_bytes().is_some_and(|bytes| failure.requested_bytes > bytes) {
            let shape = self.requested_tensor().map(|tensor| format!(", {tensor},")).unwrap_or_default();
            let title = format!("size. This one request{shape} is larger than the whole card.");
            let remedy = if self.is_servers() { SERVERS_REMEDY } else { "Check its shape, or split it." };
            return said(title, [remedy], self.needed_bytes());
        }
        let larger = self.inputs().filter(|_| verdicts::input_rise(failure) > Some(NOTABLE_RISE));
        let larger =
            larger.map(|(now, fitted)| format!("This input, {now}, is larger than any that fitted: {fitted} did."));
        let wasted =
            waste::by_kind(&failure.waste).into_iter().next().filter(|one| one.bytes > failure.live_bytes / 20);
        let wasted = wasted.map(|finding| format!("Also, {}", finding.text()));
        let (bytes, need) = self.need_on_card();
        let unfinished = verdicts::is_in_first_step(failure)
            .then(|| "Its first step had not ended, so it may need much more.".to_owned());
        let remedy = self.held_over().unwrap_or_else(|| self.remedy_for_size());
        let sentences = [unfinished, larger, Some(remedy), self.large_variable(), self.lacks_optimizer(), wasted];
        said(format!("size. {need}"), sentences.into_iter().flatten(), bytes)
    }

    pub(super) fn large_input(&self) -> Finding {
        let (now, fitted) = self.inputs().unwrap_or_default();
        let rise = verdicts::input_rise(self.failure).unwrap_or(1.0);
        let title = format!(
            "a large input. The model was given {now}, which is {rise:.0$} times the largest that had fitted, {fitted}.",
            usize::from(rise < 10.0)
        );
        let [now, fitted] =
            [&self.failure.input, &self.failure.fitted_input].map(|it| it.as_ref().map(|it| it.shape.get(1..)));
        let remedy = if now == fitted {
            "Give it batches that are no larger than that one."
        } else {
            "Truncate, resize or leave out the samples that are so large, or put fewer of them in a batch."
        };
        said(title, [remedy], self.needed_bytes())
    }

    /// It may fail before it has its cache.
    fn is_servers(&self) -> bool {
        let is_ggmls = |frame: &Frame| frame.library.as_deref().and_then(Layer::pooled_by) == Some(Layer::GGML);
        passes_through(&self.failure.stack, "/vllm/") || self.failure.stack.iter().any(is_ggmls)
    }

    fn inputs(&self) -> Option<(String, String)> {
        let describe = |input: &Option<Largest>| input.as_ref().map(|input| input.to_string());
        describe(&self.failure.input).zip(describe(&self.failure.fitted_input))
    }

    fn bytes_of(&self, categories: &[Category]) -> u64 {
        total(categories.iter().filter_map(|one| self.failure.categories.get(&(*one).into()).copied()))
    }

    fn remedy_for_size(&self) -> String {
        let (failure, usage) = (self.failure, self.joined.usage);
        let fixed_bytes =
            self.bytes_of(&[Category::Parameters, Category::Buffers, Category::Gradients, Category::Optimizer]);
        let is_loading = verdicts::LOADING_FILES.iter().any(|file| passes_through(&failure.stack, file));
        let is_model = fixed_bytes > failure.live_bytes / 10 * 9 && failure.requested_bytes < fixed_bytes / 2;
        let is_in_pass = failure.phase.is_some() && !split_at_model(&failure.stack).0.is_empty()
            || failure.phase == Some(Phase::Backward.into());
        if self.is_servers() {
            SERVERS_REMEDY.to_owned()
        } else if is_loading && fixed_bytes > failure.live_bytes / NOTABLE_PART {
            format!(
                "A file was being loaded onto the card, beside a model that takes {}. Load it with \
                 `map_location=\"cpu\"`, and copy it into the model from there.",
                Size(fixed_bytes)
            )
        } else if is_model || failure.phase == Some(Phase::Optimizer.into()) {
            let precision = if settings::has_float32_weights(usage) {
                "Keep its float32 weights in bfloat16. Or shard"
            } else {
                "Shard"
            };
            format!(
                "The model and what is kept for training it take {}, so a smaller batch will not help. {precision} it over \
                 several cards, or take a smaller model or a larger card.",
                Size(fixed_bytes)
            )
        } else if let Some(bytes) = verdicts::replaced_bytes(failure).filter(|_| failure.layer.is_pool()) {
            let is_trainers = passes_through(&failure.stack, "transformers/trainer.py");
            format!(
                "The same line already held {}, so it may be joining results batch by batch, and would then need much \
                 more. Move each batch's to the host{}.",
                Size(bytes),
                if is_trainers { ", as `eval_accumulation_steps=1` does" } else { "" }
            )
        } else if let Some((line, held_bytes)) = self.pile() {
            format!(
                "{line} already held {} when it asked for more. If that is a model, it is too large for the card. If \
                 those are results, free them sooner or copy them to the host.",
                Size(held_bytes)
            )
        } else if !failure.layer.is_pool() {
            "Try freeing earlier, smaller blocks, or a larger card.".to_owned()
        } else if let Some((tensor, line)) =
            self.requested_tensor().zip(line_of(&Label::of(&failure.stack, None))).filter(|_| !is_in_pass)
        {
            format!(
                "{line} computes tensors as large as {tensor}. Work through its data in pieces, make that smaller, or \
                 move it to the host first; or take a larger card."
            )
        } else {
            let activations =
                failure.categories.is_empty() || self.bytes_of(&[Category::Activations]) > failure.live_bytes / 5;
            let precision = if settings::has_low_precision(usage) { "" } else { "lower precision, " };
            let checkpointing =
                if activations && !settings::checkpoints(usage) { "activation checkpointing, " } else { "" };
            let smaller = match &failure.input {
                Some(input) if matches!(input.shape[..], [1, _, ..]) => {
                    format!("The input, {input}, is a batch of one already. Try a smaller input")
                }
                Some(input) => format!("The input is {input}. Try a smaller batch, a shorter or smaller input"),
                None => "Try a smaller batch".to_owned(),
            };
            format!("{smaller}, {precision}{checkpointing}or a larger card.")
        }
    }

    fn lacks_optimizer(&self) -> Option<String> {
        let (failure, search) = (self.failure, self.failure.search.as_ref()?);
        let may_only_infer = !search.has_optimizer && !search.cut_short && failure.progress?.backward_passes == 0;
        let records = failure.phase == Some(Phase::Forward.into())
            && self.bytes_of(&[Category::Activations]) > failure.live_bytes / NOTABLE_PART;
        (may_only_infer && records).then(|| {
            "The program has no optimizer. If no backward pass is to follow, run this one under `torch.no_grad()`."
                .to_owned()
        })
    }

    /// All that a card must have room for, and a sentence that can be held against the card's size.
    fn need_on_card(&self) -> (u64, String) {
        let failure = self.failure;
        let sampled = || self.joined.usage.breakdowns.iter().find_map(|breakdown| breakdown.unattributed_bytes);
        let context_bytes = self.rest_bytes().or_else(sampled);
        let bytes =
            total([self.needed_bytes(), failure.other_libraries_bytes.unwrap_or(0), context_bytes.unwrap_or(0)]);
        let mut sentence = match context_bytes {
            Some(_) => format!("The program needed at least {}, its context included.", Size(bytes)),
            None => format!("The program needed at least {}, and room for its context.", Size(bytes)),
        };
        let lost = [
            (failure.cached_bytes, "was cached in pieces"),
            (failure.others_bytes(), "was other processes'"),
            (failure.host_bytes, "was the host's"),
        ];
        let phrase =
            |(bytes, what): (Option<u64>, &str)| Some(format!("{} {what}", Size(bytes.filter(|bytes| *bytes > 0)?)));
        let phrases: Vec<String> = lost.into_iter().filter_map(phrase).collect();
        if !phrases.is_empty() && self.joined.capacity_bytes().is_some_and(|card_bytes| bytes <= card_bytes) {
            sentence += &format!(" Of the rest of the card, {}.", phrases.join(", and "));
        }
        (bytes, sentence)
    }

    /// The line that asked, and its bytes, if it held much of the memory in several blocks and is in no pass of a
    /// model. They do not show whether it would ever have stopped.
    fn pile(&self) -> Option<(String, u64)> {
        let (failure, trail) = (self.failure, Label::trail(&self.failure.stack));
        let own = failure.holders.iter().filter(|holder| Label::trail(&holder.stack) == trail);
        let bytes = total(own.map(|holder| holder.live_bytes));
        let is_pile = failure.phase.is_none() && bytes > failure.live_bytes / 4 && bytes / 3 >= failure.requested_bytes;
        line_of(&Label::of(&failure.stack, None)).filter(|_| is_pile).map(|line| (line, bytes))
    }
}
