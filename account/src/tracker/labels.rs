//! What is learnt about a block after it was made: its category, and the part of a model that it belongs to.

use gpualloc_model::Category;
use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, Label};

use super::Tracker;
use crate::block::Facts;
use crate::map::mix;
use crate::{Block, Key};

/// What becomes of a block's part of the model.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Same,
    /// This one, unless the block keeps its category and has a part already. So a weight that two modules share stays
    /// with the first.
    Offered(Id),
    New(Id),
}

impl Tracker<'_> {
    /// Gives a live block this category, unless it has one that comes first. Gives whether anything changed.
    #[inline]
    pub fn relabel(&self, key: Key, category: Category, part: Part) -> bool {
        self.process.ledger.change(key, |block| self.relabel_block(block, category, part)).flatten() == Some(true)
    }

    #[inline]
    fn relabel_block(&self, block: &mut Block, category: Category, part: Part) -> Option<bool> {
        let old = block.category()?;
        // Being saved for the backward pass speaks against a guess of communication, but not of a parameter.
        let overrules_guess =
            block.is_guessed() && (category < Category::Activations || old == Category::Communication);
        let is_news = category < old || overrules_guess;
        if !is_news && (category != old || part == Part::Same) {
            return None;
        }
        let mut state = self.process.counter_set_numbered(block.counter_set.into())?.state.lock();
        let label = state.rows.row(block.row)?.label;
        let part = match part {
            Part::New(part) => part,
            Part::Offered(part) if part != Id::NONE && (is_news || label.part() == Id::NONE) => part,
            _ => label.part(),
        };
        let (new, before) = (Label::new(part, Some(category)), block.row);
        let row = if new == label {
            before
        } else {
            state.move_block(self.process.segment, before, new, block.bytes, block.made_by)?
        };
        *block = Block { row, facts: Facts::new(Some(category), false, block.in_phase()), ..*block };
        Some(row != before)
    }

    /// Gives a block a part of the model, if it has none.
    pub fn offer_part(&self, key: Key, part: Id) -> Option<()> {
        self.process.ledger.change(key, |block| {
            let facts = block.facts;
            block.facts = Facts::new(block.category(), false, block.in_phase());
            block.category().map(|category| self.relabel_block(block, category, Part::Offered(part)));
            block.facts = facts;
        })
    }

    /// The block that has this key, which stays in the ledger.
    #[inline]
    pub fn find(&self, key: Key) -> Option<Block> {
        self.process.ledger.change(key, |block| *block)
    }

    #[inline]
    pub fn part_of(&self, block: Block) -> Option<Id> {
        let counter_set = self.process.counter_set_numbered(block.counter_set.into())?;
        counter_set.state.lock().rows.row(block.row).map(|row| row.label.part())
    }

    /// Changes when the live bytes of any category do, on any device.
    pub fn categories_fingerprint(&self) -> u64 {
        let bytes = self.process.counter_sets().flat_map(|counter_set| counter_set.state.lock().bytes_by_category());
        bytes.fold(0, mix)
    }

    pub fn set_categories_exact(&self, exact: bool) {
        self.process.segment.set(Id::HEADER, field!(Header.categories_exact), u64::from(exact));
    }
}
