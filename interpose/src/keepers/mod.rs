//! The search for what keeps each block: a walk of Python's objects, from the program's variables.
//!
//! It runs with the GIL, which it never waits for, and holds none of the account's locks meanwhile. It runs no Python
//! code, and changes no object and no count of references. If it gives up, nothing else is affected.

mod deadline;
mod framework;
mod garbage;
mod paths;
mod roots;
mod schedule;
mod seen;
mod source;
mod walk;

pub use deadline::Deadline;
pub use framework::{Found, Framework};
use gpualloc_account::Tracker;
use gpualloc_stats::layout::Search;
pub use paths::{NO_PATH, Role};
pub use schedule::{Trigger, is_asked, is_due};

use self::walk::Walk;
use crate::stack::python::Gil;

/// The longest that a search pauses the program, with some to spare for writing down its result.
const PAUSE_NS: u64 = 220_000_000;
/// The program is about to die of the failure, so it can wait.
const PAUSE_AT_FAILURE_NS: u64 = 5_000_000_000;

/// Call it when [`is_due`] has said so.
#[cold]
pub fn search<F: Framework>(tracker: &Tracker, gil: &Gil, framework: &mut F, trigger: Trigger) -> Option<()> {
    let began_ns = tracker.process.now_ns();
    let failure = if trigger == Trigger::Failure { Some(tracker.take_unsearched(F::LAYER)?) } else { None };
    let mut claims = tracker.claims(F::LAYER, failure.as_ref())?;
    framework.begin(&mut claims);
    let pause_ns = if failure.is_some() { PAUSE_AT_FAILURE_NS } else { PAUSE_NS };
    // These ask whether there is any optimizer, which may hold no block.
    let is_thorough = [Trigger::Failure, Trigger::Evaluation].contains(&trigger);

    let frames = roots::frames(gil)?;
    let mut walk = Walk::new(tracker, gil, &frames, framework, &mut claims, began_ns + pause_ns / 8 * 7)?;
    walk.is_rough = ![Trigger::Failure, Trigger::Request].contains(&trigger);
    let saw_program = roots::walk_program(&mut walk, &frames, is_thorough).is_some();
    let is_whole = saw_program && roots::walk_rest(&mut walk, &frames).is_some();
    let (mut paths, objects) = walk.finish();
    let mut deadline = Deadline::new(tracker, began_ns + pause_ns);
    let cut_short = framework.follow_graphs(&mut claims, &mut deadline, true).is_none() || !is_whole;

    // Only so many paths get a name, and those of the largest blocks should be among them.
    claims.all.sort_unstable_by_key(|claim| core::cmp::Reverse(claim.block.bytes));
    let search =
        Search { occasion: trigger.occasion() as u64, objects, cut_short: cut_short.into(), ..Search::default() };
    let search = framework.conclude(&mut claims, &mut paths, &mut deadline, search, saw_program);
    let at_ns = tracker.process.now_ns();
    let search = Search { at_ns, took_ns: at_ns - began_ns, ..search };
    let recorded = tracker.record_search(F::LAYER, failure.as_ref(), search, &claims, &mut paths);
    schedule::searched(tracker, F::LAYER, trigger, tracker.process.now_ns() - began_ns, cut_short);
    recorded
}
