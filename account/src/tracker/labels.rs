//! What is learnt about a block after it was made: its category, and the part of a model that it belongs to.

use gpualloc_model::{Category, Layer};
use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, Label, ModelPart};

use super::Tracker;
use crate::{Block, Key};

impl Tracker<'_> {
    /// Gives a live block this category, unless it has one that comes first. With it goes `part`, if there is one.
    /// Gives whether the ledger has such a block.
    #[inline]
    pub fn relabel(&self, key: Key, category: Category, part: Option<Id>) -> bool {
        self.process.ledger.change(key, |block| self.relabel_block(block, category, part)).is_some()
    }

    #[inline]
    fn relabel_block(&self, block: &mut Block, category: Category, part: Option<Id>) -> Option<()> {
        let old = block.category?;
        // Being saved for the backward pass says nothing against a guess that the block is a parameter.
        let overrules_guess = block.guessed && category < Category::Activations;
        if !(category < old || overrules_guess || (category == old && part.is_some())) {
            return None;
        }
        let mut state = self.process.counter_set_numbered(block.counter_set.into())?.state.lock();
        let label = Label::new(part.unwrap_or(state.rows.row(block.row)?.label.part()), Some(category));
        let row = state.move_block(self.process.segment, block.row, label, block.bytes, block.made_by)?;
        *block = Block { row, category: Some(category), guessed: false, ..*block };
        Some(())
    }

    /// The block that has this key, which stays in the ledger.
    #[inline]
    pub fn find(&self, key: Key) -> Option<Block> {
        self.process.ledger.change(key, |block| *block)
    }

    pub fn add_part(&self, path: &[u8], class: &[u8]) -> Option<Id> {
        let names = &self.process.names;
        self.process.segment.append(ModelPart { path: names.text(path)?, class: names.text(class)? })
    }

    pub fn rename_part(&self, part: Id, path: &[u8]) -> Option<()> {
        self.process.segment.set(part, field!(ModelPart.path), self.process.names.text(path)?);
        Some(())
    }

    /// Says of the layer, on each device that has it by now, that some of its categories are guesses.
    pub fn mark_categories_inexact(&self, layer: Layer) {
        for counter_set in
            self.process.ordinals().filter_map(|device| self.process.existing_counter_set(Some(device), layer))
        {
            self.process.segment.set(counter_set.record, field!(CounterSet.categories_inexact), 1u64);
        }
    }
}
