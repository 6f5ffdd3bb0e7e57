//! What is learnt about a block after it was made: its category, and the module that it belongs to.

use gpualloc_model::Category;
use gpualloc_stats::field;
use gpualloc_stats::layout::{Id, Label};

use super::Tracker;
use crate::block::Facts;
use crate::map::mix;
use crate::{Block, Key, Saver};

/// What becomes of a block's module.
#[derive(Clone, Copy, PartialEq)]
pub enum ModuleUpdate {
    Same,
    /// This one, unless the block keeps its category and has a module already. So a weight that two modules share stays
    /// with the first.
    Offered(Id),
    New(Id),
}

impl Tracker<'_> {
    /// Gives a live block this category, unless it has one that comes first. Gives whether anything changed.
    pub fn relabel(&self, key: Key, category: Category, module: ModuleUpdate) -> bool {
        self.process.ledger.change(key, |block| self.relabel_block(block, category, module)).flatten() == Some(true)
    }

    /// An autograd node has saved the block, which makes it an activation unless it is something else already.
    pub fn saved(&self, key: Key, saver: Saver) -> Option<()> {
        self.process.ledger.change(key, |block| {
            let [first, _] = block.savers;
            block.savers = [if first == Saver::NONE { saver } else { first }, saver];
            self.relabel_block(block, Category::Activations, ModuleUpdate::Same);
        })
    }

    /// A backward pass runs a node that was made under this stack.
    pub fn run_backward(&self, stack: Id, in_eval: bool) {
        let field = field!(Stack.run_backward) + usize::from(in_eval);
        if stack != Id::NONE && self.process.stats.get::<u64>(stack, field) == 0 {
            self.process.stats.set(stack, field, 1u64);
        }
    }

    fn relabel_block(&self, block: &mut Block, category: Category, module: ModuleUpdate) -> Option<bool> {
        let old = block.category()?;
        // Being saved for the backward pass speaks against a guess of communication, but not of a parameter.
        let overrules_guess =
            block.is_guessed() && (category < Category::Activations || old == Category::Communication);
        let is_news = category < old || overrules_guess;
        if !is_news && (category != old || module == ModuleUpdate::Same) {
            return None;
        }
        let mut state = self.process.counter_set_numbered(block.counter_set.into())?.state.lock();
        let label = state.rows.row(block.row)?.label;
        let module = match module {
            ModuleUpdate::New(module) => module,
            ModuleUpdate::Offered(module) if module != Id::NONE && (is_news || label.module() == Id::NONE) => module,
            _ => label.module(),
        };
        let (new, before) = (Label::new(module, Some(category)), block.row);
        let row = if new == label {
            before
        } else {
            state.move_block(self.process.stats, before, new, block.bytes, block.made_by)?
        };
        *block = Block { row, facts: Facts::new(Some(category), false, block.in_phase()), ..*block };
        Some(row != before)
    }

    /// Gives a block a module, if it has none.
    pub fn offer_module(&self, key: Key, module: Id) -> Option<()> {
        self.process.ledger.change(key, |block| {
            let facts = block.facts;
            block.facts = Facts::new(block.category(), false, block.in_phase());
            block.category().map(|category| self.relabel_block(block, category, ModuleUpdate::Offered(module)));
            block.facts = facts;
        })
    }

    /// The block that has this key, which stays in the ledger.
    pub fn find(&self, key: Key) -> Option<Block> {
        self.process.ledger.change(key, |block| *block)
    }

    pub fn module_id_of(&self, block: Block) -> Option<Id> {
        let counter_set = self.process.counter_set_numbered(block.counter_set.into())?;
        counter_set.state.lock().rows.row(block.row).map(|row| row.label.module())
    }

    /// Changes when the live bytes of any category do, on any device.
    pub fn categories_fingerprint(&self) -> u64 {
        let bytes = self.process.counter_sets().flat_map(|counter_set| counter_set.state.lock().bytes_by_category());
        bytes.fold(0, mix)
    }

    pub fn set_categories_exact(&self, exact: bool) {
        self.process.stats.set(Id::HEADER, field!(Header.categories_exact), u64::from(exact));
    }
}
