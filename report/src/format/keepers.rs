//! What keeps the memory, and what of that is waste. Its comments become descriptions in the schema.

use gpualloc_model::{KeeperKind, Occasion, WasteKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Frame, Layer, Open};

/// The blocks that one variable keeps. A model is one keeper, and so are all the items of a container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Keeper {
    /// Such as "self.history[*]['loss']". Null for garbage and native, and for the row that stands for all small variables.
    pub path: Option<String>,
    /// The function whose local variable that is. Null for a global.
    pub function: Option<String>,
    /// The installed package that has that function, such as "torch". Null for the user's own.
    pub package: Option<String>,
    /// "variable", "graph" (the autograd graphs of the tensors at that path), "garbage" (objects that wait for Python's
    /// collector) or "native" (something outside Python's objects, or what a search that was cut short did not reach).
    pub kind: Open<KeeperKind>,
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// For garbage: the way to its blocks from one of the unreachable objects, such as "<Result>.logits".
    pub cycle: Option<String>,
}

impl Keeper {
    /// Equal ones go by their paths, or they would change places from run to run.
    pub fn largest_first(&self, other: &Self) -> std::cmp::Ordering {
        other.live_bytes.cmp(&self.live_bytes).then_with(|| self.path.cmp(&other.path))
    }

    /// Whether both stand for the same variable in the same way.
    pub fn is(&self, other: &Self) -> bool {
        (&self.path, &self.function, &self.kind, &self.cycle)
            == (&other.path, &other.function, &other.kind, &other.cycle)
    }
}

/// One walk of Python's objects, for one layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Search {
    pub layer: Layer,
    /// "round" (a step or a pass had ended), "backward", "evaluation", "request" or "failure".
    pub occasion: Open<Occasion>,
    pub at_s: f64,
    /// How long it paused the program.
    pub took_s: f64,
    /// How many steps had ended.
    pub steps: u64,
    /// How many objects it went to.
    pub objects: u64,
    /// It ran out of time, so some native blocks may have a variable.
    pub cut_short: bool,
    pub has_optimizer: bool,
    /// A tensor on the device requires a gradient, and is neither a model's nor an optimizer's.
    pub has_trainable_input: bool,
    /// Largest first. They add up to the layer's live bytes.
    pub found: Vec<Kept>,
}

/// A keeper, with the evidence from which waste and growth are judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kept {
    pub keeper: Keeper,
    pub is_model: bool,
    pub is_optimizer: bool,
    /// Largest first. A search keeps 1,024 of these.
    pub sites: Vec<KeptSite>,
    /// Saved for a backward pass before the last step ended.
    pub earlier_step_bytes: u64,
    /// Of a model: the gradients of its parameters that no optimizer has, and what is saved only to compute those.
    pub unused_gradient_bytes: u64,
    /// In its blocks, and outside the much smaller tensors that keep them.
    pub unviewed_bytes: u64,
    /// Null unless its tensors match a model's weights, and the program has not been seen to use them.
    pub copy: Option<UnusedCopy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KeptSite {
    /// An index into `sites`.
    pub site: usize,
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// A model in `eval()` saved them.
    pub in_eval: bool,
    /// At any time of the run, a backward pass has gone through what this site made in that mode.
    pub run_backward: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnusedCopy {
    /// The path of the model.
    pub of: String,
    pub bytes: u64,
    /// How many steps had ended when it was first seen. Its use is watched from then on.
    pub seen_at_steps: u64,
}

/// Memory that is held for nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waste {
    /// "unused-graph", "unused-gradients", "second-copy", "garbage" or "small-view".
    pub kind: Open<WasteKind>,
    pub bytes: u64,
    pub keeper: Keeper,
    /// For a second copy: the path of the model.
    pub copy_of: Option<String>,
    /// Where most of the keeper's blocks were made.
    pub stack: Vec<Frame>,
}
