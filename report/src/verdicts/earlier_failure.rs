//! Decides which of the blocks that outlived a failure were made by the attempt that failed.
//!
//! A model's weights were live at that failure too, and are meant to be.

use crate::format::{Category, EarlierFailure, Failure, Frame, Holder, OlderBlocks, Site, total};

const MOST_HOLDERS: usize = 32;
/// A program that has freed more than this part of a site's blocks since the failure has not forgotten them.
const THINNED_PART: u64 = 4;

/// `earlier` has the failures that came before `failure`, oldest first.
pub fn left_by_attempts(failure: &Failure, earlier: &[Failure], sites: &[Site]) -> Option<EarlierFailure> {
    let attempts: Vec<&Failure> = earlier.iter().filter(|one| !one.recovered && one.layer == failure.layer).collect();
    let last = *attempts.last()?;
    let request = |one: &Failure| (one.requested_bytes, one.progress.map(|at| at.allocs));
    if last.stack == failure.stack && request(last) == request(failure) {
        return None;
    }
    let older = || failure.older_blocks.iter().filter_map(|blocks| Some((blocks, sites.get(blocks.site)?)));
    // If the site that failed now has older blocks too, the retry has begun the same code again.
    let retried_from = older().find(|(_, site)| site.stack == failure.stack).map(|(blocks, _)| blocks.first_use);
    let is_attempts = |&(blocks, site): &(&OlderBlocks, &Site)| {
        match site.category.as_ref().and_then(|category| category.known()) {
            Some(Category::Activations | Category::Temporaries) => true,
            Some(Category::Workspace | Category::Communication) => false,
            // They served the steps before the failure, so they were not made for that attempt.
            Some(Category::Parameters | Category::Buffers | Category::Optimizer) if has_trained(last) => false,
            _ if was_thinned(blocks, last) => false,
            _ if blocks.live_bytes > blocks.older_bytes || site.stack == failure.stack => true,
            _ => {
                let is_still_to_come = retried_from.is_some_and(|first_use| blocks.first_use > first_use);
                attempts.iter().any(|attempt| is_within(&attempt.stack, &failure.stack, &site.stack, is_still_to_come))
            }
        }
    };
    let held = older().filter(is_attempts).map(|(blocks, site)| (site.stack.clone(), blocks.older_bytes));
    let mut holders = Holder::merged(held);
    let held_bytes = total(holders.iter().map(|holder| holder.live_bytes));
    holders.truncate(MOST_HOLDERS);
    let Failure { at_s, requested_bytes, .. } = *last;
    (held_bytes > 0).then(|| EarlierFailure { at_s, requested_bytes, held_bytes, stack: last.stack.clone(), holders })
}

fn has_trained(failure: &Failure) -> bool {
    failure.progress.is_some_and(|at| at.steps > 0)
}

/// One or two blocks may go only because the request that failed had no use for them any more.
fn was_thinned(blocks: &OlderBlocks, attempt: &Failure) -> bool {
    let freed_bytes = blocks.earlier_live_bytes.saturating_sub(blocks.older_bytes);
    freed_bytes >= blocks.older_bytes / THINNED_PART && freed_bytes / 2 > attempt.requested_bytes
}

/// Whether `site` was reached through the call in which `attempt` failed, and which `retry` is not in. A site that the
/// retry has yet to come to again need only be reached from the same function.
fn is_within(attempt: &[Frame], retry: &[Frame], site: &[Frame], is_still_to_come: bool) -> bool {
    let shared = |other: &[Frame]| attempt.iter().rev().zip(other.iter().rev()).take_while(|(a, b)| a == b).count();
    let depth = shared(retry);
    depth < attempt.len() && (shared(site) > depth || (is_still_to_come && shared(site) == depth))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::made_up::{failure, site, stack};

    /// The first attempt fails at the lines `failed`, and the retry at `retried`. Each site holds 100 bytes from before,
    /// and they were first used in their order. Gives the lines of those that are blamed, outermost first.
    fn blamed(failed: &[u32], retried: &[u32], held: &[(&[u32], Category)]) -> Vec<Vec<u32>> {
        let sites: Vec<Site> = held.iter().map(|(lines, category)| site(stack(lines), Some(*category))).collect();
        let older =
            |site| OlderBlocks { site, first_use: site, older_bytes: 100, live_bytes: 100, earlier_live_bytes: 100 };
        let older_blocks = (0..sites.len()).map(older).collect();
        let retry = Failure { stack: stack(retried), older_blocks, ..failure(50, 300) };
        let left = left_by_attempts(&retry, &[Failure { stack: stack(failed), ..failure(200, 300) }], &sites);
        let lines = |holder: Holder| holder.stack.iter().rev().filter_map(|frame| frame.line).collect();
        left.unwrap_or_default().holders.into_iter().map(lines).collect()
    }

    #[test]
    fn what_the_failed_call_made_is_blamed_and_what_came_before_it_is_not() {
        let held: [(&[u32], _); 2] = [(&[1], Category::Other), (&[2, 20], Category::Other)];
        assert_eq!(blamed(&[2, 21], &[3, 20], &held), [[2, 20]]);
    }

    #[test]
    fn activations_are_blamed_and_a_workspace_is_not() {
        let held: [(&[u32], _); 2] = [(&[1], Category::Activations), (&[2, 20], Category::Workspace)];
        assert_eq!(blamed(&[2, 21], &[3], &held), [[1]]);
    }

    #[test]
    fn in_a_loop_the_order_of_the_calls_decides_and_not_that_of_the_lines() {
        for [weights, first, second, third] in [[1, 2, 3, 4], [4, 3, 2, 1], [3, 1, 4, 2]] {
            let held = [&[weights][..], &[first], &[second]].map(|lines| (lines.to_vec(), Category::Other));
            let mut found = blamed(&[third], &[first], &held.each_ref().map(|(lines, kind)| (&lines[..], *kind)));
            found.sort_by_key(|lines| lines[0] != first);
            assert_eq!(found, [[first], [second]]);
        }
    }
}
