//! The causes that lie in a framework's own pool.

use super::said;
use crate::findings::finding::{Evidence, Finding, line_of};
use crate::findings::{OutOfMemory, lines_that_pin, settings};
use crate::format::Holder;
use crate::sites::Label;
use crate::text::Size;

/// A limit that leaves less than this part of the card can hardly be raised.
const LITTLE_PART: u64 = 8;

impl OutOfMemory<'_> {
    pub(super) fn fragmentation(&self) -> Finding {
        let (failure, map) = (self.failure, self.failure.pool.as_ref());
        let bytes = failure.cached_bytes.unwrap_or(0).saturating_sub(map.map_or(0, |map| map.private_pools_bytes));
        let held = failure.cached_bytes.map_or_else(|| "enough".to_owned(), |_| Size(bytes).to_string());
        let pieces = match map {
            None => "in pieces too small for this request".to_owned(),
            Some(map) if map.other_streams_bytes > bytes / 10 => format!(
                "{} of it was on other streams, and the largest piece that this request could use was {}",
                Size(map.other_streams_bytes),
                Size(map.largest_gap_bytes)
            ),
            Some(map) => format!("the largest piece that this request could use was {}", Size(map.largest_gap_bytes)),
        };
        let on_demand = settings::on_demand_in_force(self.joined.process, &failure.layer);
        let remedy = match (on_demand, settings::against_fragmentation(self.joined, &failure.layer)) {
            (Some(setting), _) => {
                format!(
                    "A pool that grew in pieces cannot join them. Remove {setting}, so that it is preallocated in one."
                )
            }
            (None, Some(setting)) if self.could_be_joined() => format!("Try {setting}."),
            (None, _) => "Allocate the blocks that last longest first, and reuse them.".to_owned(),
        };
        let rows: Vec<Evidence> =
            map.into_iter().flat_map(lines_that_pin).filter(|row| row.bytes > bytes / 20).collect();
        Finding {
            line: rows.first().map(|row| row.subject.clone()),
            evidence: Evidence::few(rows, "site"),
            ..said(format!("fragmentation. The cache held {held}, but {pieces}."), [remedy], bytes)
        }
    }

    /// Small gaps between live blocks stay where they are under any setting.
    fn could_be_joined(&self) -> bool {
        let joinable_bytes = self.failure.pool.as_ref().and_then(|map| map.joinable_bytes);
        let free_bytes = self.failure.device_free_bytes.unwrap_or(0);
        joinable_bytes.is_none_or(|bytes| bytes.saturating_add(free_bytes) >= self.failure.requested_bytes)
    }

    /// An assignment for the environment, if the pool had room for the request in pieces that it would join.
    pub fn helpful_setting(&self) -> Option<String> {
        let failure = self.failure;
        let unused_bytes = failure.cached_bytes?.saturating_add(failure.device_free_bytes.unwrap_or(0));
        let may_help = unused_bytes >= failure.requested_bytes && self.could_be_joined();
        settings::against_fragmentation(self.joined, &failure.layer).filter(|_| may_help)
    }

    pub(super) fn private_pools(&self) -> Finding {
        let map = self.failure.pool.clone().unwrap_or_default();
        let graphs = self.joined.usage.pool_use.clone().unwrap_or_default();
        let remedy = match graphs.graph_pools.saturating_sub(graphs.shared_graph_pools) {
            pools @ 2.. => format!(
                "{pools} CUDA graphs each have their own. If they never run at once, capture them in one: \
                 `torch.cuda.graph(graph, pool=handle)`, with one `torch.cuda.graph_pool_handle()`."
            ),
            _ if graphs.graph_pools > 0 => "Delete the CUDA graphs that are no longer needed.".to_owned(),
            _ => "Delete the `MemPool` once its tensors are gone, or make this allocation in it.".to_owned(),
        };
        let row = |holder: &Holder| {
            let trail: Vec<String> = Label::trail(&holder.stack).iter().take(3).map(Label::place).collect();
            Evidence::new(holder.live_bytes, trail.join(", from "), "")
        };
        let title = format!(
            "private pools. {} is kept in private pools, which nothing else can use.",
            Size(map.private_pools_bytes)
        );
        Finding {
            evidence: Evidence::few(map.private_pools.iter().map(row), "site"),
            line: map.private_pools.first().and_then(|holder| line_of(&Label::of(&holder.stack, None))),
            ..said(title, [remedy], map.private_pools_bytes)
        }
    }

    pub(super) fn limit(&self) -> Finding {
        let (layer, bytes) = (&self.failure.layer, self.needed_bytes());
        let limit_bytes = self.joined.usage.layers.get(layer).and_then(|counter| counter.limit_bytes);
        let limit = limit_bytes.map_or_else(String::new, |bytes| format!(" of {}", Size(bytes)));
        let title = format!(
            "{}'s own limit{limit}, not the card's. The program needed at least {}.",
            layer.owner(),
            Size(bytes)
        );
        let mut remedy = format!("Raise {}.", settings::limit(self.joined.process, layer).unwrap_or("that limit"));
        let little_bytes = self.joined.capacity_bytes().unwrap_or(0) / LITTLE_PART;
        if let Some(free_bytes) = self.failure.device_free_bytes.filter(|bytes| *bytes < little_bytes) {
            remedy +=
                &format!(" Only {} lay beyond it, so the program may need a larger card even then.", Size(free_bytes));
        }
        said(title, [remedy], bytes)
    }
}
