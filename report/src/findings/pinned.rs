//! Says how much pinned host memory is lost to PyTorch's rounding.

use super::finding::{Finding, line_of};
use crate::format::{Largest, Layer, Process, Report, Site, total};
use crate::sites::Holding;
use crate::text::Size;

const NOTABLE_BYTES: u64 = 128 << 20;

/// For the process that lost most to it.
pub(super) fn rounding(report: &Report) -> Option<Finding> {
    report.processes.iter().filter_map(rounding_in).max_by_key(|finding| finding.bytes)
}

fn rounding_in(process: &Process) -> Option<Finding> {
    let known = || process.sites.iter().filter(|site| site.layer == Layer::PINNED && lost_bytes(site).is_some());
    let (taken_bytes, bytes) = (total(known().map(|site| site.at_peak_bytes)), total(known().filter_map(lost_bytes)));
    if bytes < NOTABLE_BYTES.max(process.layers.get(&Layer::PINNED)?.peak_bytes / 5) {
        return None;
    }
    let holdings = Holding::of_sites(known(), |site| lost_bytes(site).unwrap_or(0));
    let line = holdings.first().and_then(|holding| line_of(&holding.label));
    Some(Finding {
        kind: "pinned-rounding",
        title: format!(
            "PyTorch rounds each pinned block up to a power of two: it took {} for tensors of {}{}.",
            Size(taken_bytes),
            Size(taken_bytes.saturating_sub(bytes)),
            line.as_ref().map_or_else(String::new, |line| format!(", most at {line}"))
        ),
        sentences: vec![format!("Pinning them with `torch.cuda.cudart().cudaHostRegister` saves {}.", Size(bytes))],
        line,
        bytes,
        ..Finding::default()
    })
}

/// Only a site's largest block is known, so this is for a site whose blocks all have that size.
fn lost_bytes(site: &Site) -> Option<u64> {
    let largest = site.largest.as_ref().filter(|one| one.bytes.checked_mul(site.allocs) == Some(site.at_peak_bytes))?;
    Some(largest.bytes.checked_sub(asked_bytes(largest)?)?.saturating_mul(site.allocs))
}

fn asked_bytes(largest: &Largest) -> Option<u64> {
    // A type's name has its bits, as in `float8_e4m3fn`, except for `bool`.
    let digits = largest.dtype.split(|character: char| !character.is_ascii_digit()).find(|digits| !digits.is_empty());
    let element_bytes = digits.map_or(Some(1), |bits| bits.parse::<u64>().ok().map(|bits| bits.div_ceil(8)))?;
    largest.shape.iter().try_fold(element_bytes, |bytes, extent| bytes.checked_mul(*extent))
}
