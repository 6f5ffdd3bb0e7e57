//! What the search needs to know of a framework.

use gpualloc_account::{Claims, Keeper, Path, PathNames};
use gpualloc_model::{KeeperKind, Layer};
use gpualloc_stats::layout::Search;

use super::deadline::Deadline;
use super::paths::Role;
use crate::stack::python::Object;

pub trait Framework {
    const LAYER: Layer;

    /// It is asked once for each class.
    fn role(&self, object: Object) -> Role;

    /// Called for each reference to an array.
    fn array(&mut self, object: Object, found: Found, claims: &mut Claims) -> Option<()>;

    /// Called once for each optimizer and each module of a model, with the path of the whole.
    fn opened(&mut self, _object: Object, _role: Role, _whole: Path) -> Option<()> {
        Some(())
    }

    fn begin(&mut self, _claims: &mut Claims) {}

    /// Claims what the graphs of the arrays so far keep. None if that was cut short.
    fn follow_graphs(&mut self, _claims: &mut Claims, _deadline: &mut Deadline, _is_last: bool) -> Option<()> {
        Some(())
    }

    /// The keeper of the graph of which this object is a node, if it is one.
    fn graph_of(&mut self, _object: Object, _deadline: &mut Deadline) -> Option<Keeper> {
        None
    }

    /// Whether it has seen enough, if all blocks have their keepers.
    fn is_settled(&self) -> bool {
        true
    }

    /// Adds its evidence to the claims and to `search`. `saw_program` says that no variable of a frame or of the user's
    /// was left out for lack of time.
    fn conclude(
        &mut self,
        _claims: &mut Claims,
        _names: &mut dyn PathNames,
        _deadline: &mut Deadline,
        search: Search,
        _saw_program: bool,
    ) -> Search {
        search
    }
}

#[derive(Clone, Copy)]
pub struct Found {
    pub kind: KeeperKind,
    pub path: Path,
    /// Of the model or optimizer that the path stands for.
    pub owner: Role,
    /// No earlier reference has led to this array.
    pub is_first: bool,
}
