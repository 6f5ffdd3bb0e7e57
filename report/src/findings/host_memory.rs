//! Pinned host memory, which belongs to no device.

use crate::format::Report;
use crate::sites::Holding;
use crate::text::Size;
use crate::wording::Names;

/// Reading one number back from a card pins a few bytes, which is not worth a line.
const LEAST_PINNED_BYTES: u64 = 1 << 20;
/// Frameworks pin less than this for their own transfers.
const NOTABLE_PINNED_BYTES: u64 = 64 << 20;

/// For the process that pinned most: a sentence, and who held it at the peak if it was much.
pub fn host_memory(report: &Report) -> Option<(String, Vec<Holding>)> {
    let names = Names::of(report);
    let all = report.processes.iter().flat_map(|process| process.layers.iter().map(move |layer| (process, layer)));
    let (process, (layer, counter)) = all
        .filter(|(_, (_, counter))| counter.peak_bytes >= LEAST_PINNED_BYTES)
        .max_by_key(|(_, (_, counter))| counter.peak_bytes)?;
    let owner = if names.several_processes { format!(" of {}", names.process(process)) } else { String::new() };
    let resident = process.peak_rss_bytes.map_or_else(String::new, |bytes| format!(", {} resident", Size(bytes)));
    let sentence = format!("Host memory{owner}: at most {} {layer}{resident}", Size(counter.peak_bytes));

    let sites = || process.sites.iter().filter(|site| site.layer == *layer);
    let is_notable = counter.peak_bytes >= NOTABLE_PINNED_BYTES && sites().any(|site| !site.stack.is_empty());
    Some((sentence, Holding::of_sites(sites().filter(|_| is_notable), |site| site.at_peak_bytes)))
}
