//! How memory is divided: among ranks, among the processes on one card, and within one process.

use std::collections::{BTreeMap, HashMap};

use gpualloc_model::OpaquePool;

use crate::format::{Breakdown, JoinedUsage, Layer, Report, Share};
use crate::text::Size;
use crate::wording::Names;

/// A smaller spread between ranks is not worth acting on.
const EVEN_PERCENT: f64 = 5.0;

/// The worst rank and how far it stands out, or the largest process where there are no ranks.
pub fn balance(by_need: &[JoinedUsage], names: Names) -> Option<String> {
    let worst = by_need.first().filter(|joined| names.several_processes && joined.need_bytes() > 0)?;
    let peak = format!("{} peaks at {}", names.usage(*worst), Size(worst.need_bytes()));
    let mut ranks = BTreeMap::new();
    for joined in by_need {
        ranks.extend(
            joined.process.rank.filter(|rank| !ranks.contains_key(rank)).map(|rank| (rank, joined.need_bytes())),
        );
    }
    let mut needs: Vec<(u64, u32)> = ranks.into_iter().map(|(rank, bytes)| (bytes, rank)).collect();
    needs.sort();
    if needs.len() < 2 || worst.process.rank.is_none() {
        return Some(format!("Largest: {peak}."));
    }
    let ((lowest_bytes, lowest_rank), (median_bytes, _)) = (needs[0], needs[(needs.len() - 1) / 2]);
    let above = |bytes: u64| (worst.need_bytes() as f64 / bytes.max(1) as f64 - 1.0) * 100.0;
    Some(if above(lowest_bytes) < EVEN_PERCENT {
        format!("The {} ranks are even, within {EVEN_PERCENT}%: {peak}.", needs.len())
    } else if above(median_bytes) >= EVEN_PERCENT && median_bytes > 0 {
        let other = if needs.len() == 2 { format!("rank {lowest_rank}") } else { "the median rank".to_owned() };
        format!("Imbalance: {peak}, {:.0}% above {other} ({}).", above(median_bytes), Size(median_bytes))
    } else {
        format!("Imbalance: {peak}, and rank {lowest_rank} at only {}.", Size(lowest_bytes))
    })
}

/// The job's peak on each card where several of its processes allocated, fullest first.
pub fn shared_devices(report: &Report, names: Names) -> Vec<String> {
    let mut users: HashMap<_, usize> = HashMap::new();
    for joined in report.usages().iter().filter(|joined| joined.usage.peak_bytes(&Layer::DRIVER) > 0) {
        *users.entry((&joined.process.host, &joined.usage.uuid)).or_default() += 1;
    }
    let shared = report.devices.iter().filter_map(|device| {
        let users = *users.get(&(&device.host, &device.uuid)).filter(|users| **users > 1)?;
        Some((device, device.layers.get(&Layer::DRIVER)?, users))
    });
    let mut shared: Vec<_> = shared.collect();
    shared.sort_by_key(|(_, counter, _)| std::cmp::Reverse(counter.peak_bytes));
    let sentences = shared.into_iter().map(|(device, counter, users)| {
        format!(
            "On {}, {users} processes held {}{} of {} at once.",
            names.device(device),
            if counter.exact { "" } else { "about " },
            Size(counter.peak_bytes),
            Size(device.total_bytes)
        )
    });
    sentences.collect()
}

/// In use, cached, other libraries and the context, each with its words. None where it is nothing or unknown.
pub fn breakdown_terms(breakdown: &Breakdown) -> [Option<(String, u64)>; 4] {
    let terms = [
        ("in use".to_owned(), breakdown.in_use_bytes),
        ("cached".to_owned(), breakdown.cached_bytes),
        (other_libraries(&breakdown.other_libraries), breakdown.other_libraries_bytes),
        ("context etc.".to_owned(), breakdown.unattributed_bytes.unwrap_or(0)),
    ];
    terms.map(|term| Some(term).filter(|(_, bytes)| *bytes > 0))
}

fn other_libraries(shares: &[Share]) -> String {
    let pools: Vec<_> = shares.iter().map(|share| OpaquePool::filled_by(&share.name)).collect();
    let mut names: Vec<&str> =
        shares.iter().zip(&pools).map(|(share, pool)| pool.map_or(share.name.as_str(), |pool| pool.title)).collect();
    names.dedup();
    if names.len() > 3 {
        names.splice(3.., ["…"]);
    }
    match (&names[..], pools.first()) {
        ([], _) => "other libraries".to_owned(),
        ([title], Some(Some(pool))) => format!("in {title} ({})", pool.remark),
        _ => format!("other libraries ({})", names.join(", ")),
    }
}
