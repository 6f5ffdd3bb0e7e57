//! Says that tensors were sent to another process, which keeps them alive in their sender.

use super::finding::{Evidence, Finding, line_of};
use crate::format::{Report, total};
use crate::sites::Holding;
use crate::text::Size;
use crate::wording::Names;

const NOTABLE_BYTES: u64 = 128 << 20;

/// For the process that exported most.
pub(super) fn exported(report: &Report) -> Option<Finding> {
    let each = report.usages().into_iter().map(|at| (at, total(at.usage.exported.iter().map(|one| one.live_bytes))));
    let (joined, bytes) = each.max_by_key(|(_, bytes)| *bytes).filter(|(_, bytes)| *bytes >= NOTABLE_BYTES)?;
    let holdings = Holding::of_holders(&joined.usage.exported);
    Some(Finding {
        kind: "exported",
        title: format!("{} was exported to another process ({}).", Size(bytes), Names::of(report).usage(joined)),
        sentences: vec![
            "A tensor that was sent stays allocated in its sender, even once deleted, until the receiver has dropped it \
             too. `torch.cuda.ipc_collect()` then frees it."
                .to_owned(),
        ],
        line: holdings.first().and_then(|holding| line_of(&holding.label)),
        evidence: Evidence::of_holdings(&holdings),
        bytes,
        is_fault: false,
    })
}
