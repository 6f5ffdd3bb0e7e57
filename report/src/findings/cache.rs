//! Says why PyTorch took far more from the driver than its tensors ever needed.

use super::finding::{Evidence, Finding, line_of};
use super::settings;
use crate::format::{JoinedUsage, Layer, Site, total};
use crate::sites::Holding;
use crate::text::Size;

const NOTABLE_BYTES: u64 = 512 << 20;
const NOTABLE_PART: u64 = 3;
/// Expandable segments are mapped in pages of 20 MiB, which blocks leave partly empty.
const EXPANDABLE_OVERHEAD_PART: u64 = 50;

pub(super) fn cache(joined: JoinedUsage) -> Option<Finding> {
    let (usage, pool) = (joined.usage, joined.usage.pool_use.as_ref()?);
    let is_pools = |site: &&Site| site.library.as_deref().and_then(Layer::pooled_by) == Some(Layer::TORCH);
    let holdings = Holding::of_sites(usage.sites_of(&Layer::DRIVER).filter(is_pools), |site| site.at_peak_bytes);
    let (taken_bytes, used_bytes) =
        (total(holdings.iter().map(|holding| holding.bytes)), usage.peak_bytes(&Layer::TORCH));
    let bytes =
        taken_bytes.checked_sub(used_bytes).filter(|bytes| *bytes >= NOTABLE_BYTES.max(used_bytes / NOTABLE_PART))?;

    let own_pools = pool.graph_pools.saturating_sub(pool.shared_graph_pools);
    let remedy = match settings::against_fragmentation(joined, &Layer::TORCH) {
        _ if own_pools > 1 => format!(
            "{own_pools} CUDA graphs each keep a private pool. If they never run at once, capture them with one `pool=`."
        ),
        _ if pool.graph_pools > 0 => {
            "What CUDA graphs keep is given back only when they are deleted and `torch.cuda.empty_cache()` is called."
                .to_owned()
        }
        _ if pool.streams > 1 => format!(
            "Each of {} streams keeps a cache of its own. Use fewer, or call `torch.cuda.empty_cache()` when one is done.",
            pool.streams
        ),
        Some(setting) => format!(
            "Blocks of changing sizes leave segments that later ones do not fit. With {setting} it would need about {}.",
            Size(used_bytes.saturating_add(used_bytes / EXPANDABLE_OVERHEAD_PART))
        ),
        None => "`torch.cuda.empty_cache()` gives it back.".to_owned(),
    };
    Some(Finding {
        kind: "cache",
        title: format!(
            "PyTorch took {} for tensors that never needed more than {}: {} is cache, which other programs cannot use.",
            Size(taken_bytes),
            Size(used_bytes),
            Size(bytes)
        ),
        sentences: vec![remedy, "These lines made the pool grow:".to_owned()],
        line: holdings.first().and_then(|holding| line_of(&holding.label)),
        evidence: Evidence::of_holdings(&holdings),
        bytes,
        is_fault: false,
    })
}
