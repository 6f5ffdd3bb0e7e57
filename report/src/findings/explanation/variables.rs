//! Variables that a program which is too large may not need. Whether it does is not known, so they are not called waste.

use super::size::NOTABLE_PART;
use crate::findings::{OutOfMemory, keepers};
use crate::format::{Category, Frame, KeeperKind, Kept, total};
use crate::sites::{is_users, split_at_model};
use crate::text::Size;

impl OutOfMemory<'_> {
    /// What is left from before, and would have made room: the last round's result, or the last model.
    pub(super) fn held_over(&self) -> Option<String> {
        self.last_result().or_else(|| self.other_model())
    }

    /// A line such as `out = model(x)` keeps its old result until it has made the new one.
    fn last_result(&self) -> Option<String> {
        let assigned = |frame: &Frame| {
            Some(
                frame
                    .text
                    .as_ref()?
                    .split_once(" = ")?
                    .0
                    .split(',')
                    .map(|name| name.trim().to_owned())
                    .collect::<Vec<_>>(),
            )
        };
        self.failure.stack.iter().enumerate().filter(|(_, frame)| is_users(frame)).find_map(|(depth, frame)| {
            let (names, call) = (assigned(frame)?, &self.failure.stack[depth..]);
            let is_old_result = |kept: &&Kept| {
                let variable = kept.keeper.path.as_deref().and_then(|path| path.split(['.', '[', '<']).next());
                let is_here = kept.keeper.function.is_none() || kept.keeper.function == frame.function;
                // A variable that the line reads too is its input.
                let is_only_set = |name: &String| variable == Some(name) && frame.text.as_ref().is_some_and(|text| text.matches(name.as_str()).count() == 1);
                is_here && names.iter().any(is_only_set) && self.stack_of(kept).ends_with(call)
            };
            let bytes = total(self.found().iter().filter(is_old_result).map(|kept| kept.keeper.live_bytes));
            (bytes >= self.failure.requested_bytes && bytes > self.failure.live_bytes / NOTABLE_PART).then(|| {
                let (names, line) = (names.join(", "), crate::sites::Label::of_frame(frame).place());
                format!(
                    "`{names}` still holds the {} that {line} made the last time, while it makes the next. `del {names}` \
                     once that has been used.",
                    Size(bytes)
                )
            })
        })
    }

    /// A model is being made, beside a whole one that is about as large as what there is of the new one, or larger.
    fn other_model(&self) -> Option<String> {
        let failure = self.failure;
        let parameter_bytes = failure.categories.get(&Category::Parameters.into()).copied().unwrap_or(0);
        let is_notable = |bytes: u64| bytes > failure.live_bytes / NOTABLE_PART;
        let is_other = |kept: &&Kept| {
            let is_being_made = failure.stack.iter().any(|frame| frame.function == kept.keeper.function);
            kept.is_model
                && !is_being_made
                && is_notable(kept.keeper.live_bytes)
                && is_notable(parameter_bytes.saturating_sub(kept.keeper.live_bytes))
        };
        let other = self.found().iter().find(is_other).filter(|_| failure.phase.is_none())?;
        Some(format!(
            "A model was being made while {} kept another, of {}. If that one is no longer needed, drop every reference \
             to it first. If both are, they need several cards or a larger one.",
            keepers::name(&other.keeper)?,
            Size(other.keeper.live_bytes)
        ))
    }

    pub(super) fn large_variable(&self) -> Option<String> {
        // A layer's own operands are what any pass needs.
        let is_operand = |kept: &Kept| {
            kept.keeper.function.is_some()
                && kept.keeper.live_blocks == 1
                && !split_at_model(self.stack_of(kept)).0.is_empty()
        };
        let is_wasted = |kept: &Kept| self.failure.waste.iter().any(|waste| waste.keeper.is(&kept.keeper));
        let is_plain = |kept: &&Kept| kept.keeper.kind == KeeperKind::Variable && !kept.is_model && !kept.is_optimizer;
        let kept = self.found().iter().filter(is_plain).find(|kept| !is_operand(kept) && !is_wasted(kept))?;
        let (name, made_at) = (keepers::name(&kept.keeper)?, keepers::made_at(kept, &self.joined.usage.sites)?);
        let is_notable = kept.keeper.live_bytes > self.failure.live_bytes / NOTABLE_PART && self.held_over().is_none();
        is_notable.then(|| format!("{name} keeps {}, made at {made_at}.", Size(kept.keeper.live_bytes)))
    }

    fn found(&self) -> &[Kept] {
        self.failure.search.as_ref().map_or(&[], |search| &search.found)
    }

    /// Where most of its blocks were made.
    fn stack_of(&self, kept: &Kept) -> &[Frame] {
        kept.sites.first().and_then(|first| self.joined.usage.sites.get(first.site)).map_or(&[], |site| &site.stack)
    }
}
