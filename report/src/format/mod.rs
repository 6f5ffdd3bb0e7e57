//! The saved format: its types, its JSON, and the figures that follow directly from it.

mod contents;
mod evidence;
mod history;
mod json;
mod keepers;
mod layer;
#[cfg(test)]
pub mod made_up;
mod names;
mod open;
mod release;
#[cfg(test)]
mod schema;
mod types;
mod unfreed;
mod view;

pub use contents::*;
pub use evidence::*;
pub use gpualloc_model::{
    Category, Cause, GrowthVerdict, KeeperKind, Occasion, Phase, Uncertainty, WarningCode, WasteKind,
};
pub use history::*;
pub use json::{is_saved_at, read, read_many, write};
pub use keepers::*;
pub use layer::Layer;
pub use names::*;
pub use open::Open;
pub use release::Release;
pub use types::*;
pub use view::{JoinedUsage, total};
