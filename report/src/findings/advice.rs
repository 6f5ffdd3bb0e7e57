//! What to set when a framework takes far more of a card than it uses.

use super::settings;
use crate::format::{JoinedUsage, Layer, Report, Usage, total};
use crate::text::Size;
use crate::verdicts::{self, IDLE_BYTES};
use crate::wording::Names;

const MIB: u64 = 1 << 20;

pub fn advice(report: &Report) -> Vec<String> {
    let (usages, growing) = (report.usages(), verdicts::growing(report));
    let mut sentences = Vec::new();
    for framework in preallocating() {
        // After a failure of its own, a framework's peak is not what the program needs.
        let mut failures = usages.iter().flat_map(|joined| &joined.usage.failures);
        let ran_out = failures.any(|failure| failure.layer == framework && !failure.recovered);
        // Nor is it while memory grows, and a smaller pool would only be full sooner.
        let grows = growing.iter().any(|one| *one.layer == framework);
        sentences.extend(smaller_pool(&usages, &framework).filter(|_| !ran_out && !grows));
        sentences.extend(idle_devices(&usages, &framework, Names::of(report)));
    }
    sentences
}

/// The advice names cards that were opened and not used.
pub fn covers_idle_devices(report: &Report) -> bool {
    let usages = report.usages();
    preallocating().any(|framework| idle_devices(&usages, &framework, Names::of(report)).is_some())
}

/// The pools that take most of a card by default.
fn preallocating() -> impl Iterator<Item = Layer> {
    Layer::all().filter(|layer| layer.pool().is_some_and(|pool| pool.on_demand_setting.is_some()))
}

/// The peak with room for fragmentation: a quarter more, and at least 256 MiB.
fn with_headroom(peak_bytes: u64) -> u64 {
    peak_bytes.saturating_add((peak_bytes / 4).max(256 * MIB))
}

fn pool_bytes(usage: &Usage, framework: &Layer) -> u64 {
    let pools = usage.libraries.iter().filter(|library| Layer::pooled_by(&library.name).as_ref() == Some(framework));
    let breakdown = usage.breakdowns.iter().find(|breakdown| breakdown.layer == *framework);
    let at_its_peak = breakdown.map_or(0, |breakdown| breakdown.in_use_bytes.saturating_add(breakdown.cached_bytes));
    total(pools.map(|library| library.at_peak_bytes)).max(at_its_peak)
}

/// One setting covers every card, so it has to suit the one that needs most.
fn smaller_pool(usages: &[JoinedUsage], framework: &Layer) -> Option<String> {
    let users = || usages.iter().filter(|joined| joined.usage.layers.contains_key(framework));
    let busiest = *users().max_by_key(|joined| joined.usage.peak_bytes(framework))?;
    let (took_bytes, used_bytes) = (pool_bytes(busiest.usage, framework), busiest.usage.peak_bytes(framework));
    let enough_bytes = with_headroom(used_bytes);
    if enough_bytes > took_bytes - took_bytes / 10 {
        return None;
    }
    let setting = if *framework == Layer::JAX {
        let part = |joined: &JoinedUsage| {
            Some(with_headroom(joined.usage.peak_bytes(framework)) as f64 / joined.capacity_bytes()? as f64)
        };
        let fraction = (users().filter_map(part).reduce(f64::max)? * 100.0).ceil() / 100.0;
        format!("{}={fraction:.2}", settings::limit(busiest.process, framework)?)
    } else if *framework == Layer::TENSORFLOW {
        format!("tf.config.LogicalDeviceConfiguration(memory_limit={})", enough_bytes.div_ceil(MIB))
    } else {
        format!("A limit of {}", Size(enough_bytes))
    };
    // A pool that grows in pieces can need twice what is in use, and has the same limit.
    let on_demand =
        settings::against_preallocation(busiest, framework, took_bytes).filter(|_| used_bytes <= took_bytes / 2);
    let growth = on_demand.map_or_else(String::new, |setting| {
        format!(" {setting} takes memory only as it is needed. {}", settings::FRAGMENTS)
    });
    Some(format!(
        "{} took {} and used at most {}. {setting} would be enough, with headroom.{growth}",
        framework.owner(),
        Size(took_bytes),
        Size(used_bytes),
    ))
}

/// For the first process that opened more cards than it used.
fn idle_devices(usages: &[JoinedUsage], framework: &Layer, names: Names) -> Option<String> {
    usages.chunk_by(|a, b| a.process.id == b.process.id).find_map(|own| {
        let is_idle =
            |joined: &&JoinedUsage| joined.need_bytes() <= IDLE_BYTES || is_untouched_pool(joined.usage, framework);
        let (idle, used): (Vec<&JoinedUsage>, Vec<&JoinedUsage>) = own.iter().partition(is_idle);
        if idle.is_empty() || !used.iter().any(|joined| joined.usage.layers.contains_key(framework)) {
            return None;
        }
        let list =
            |some: &[&JoinedUsage]| some.iter().map(|joined| names.device_of(**joined)).collect::<Vec<_>>().join(", ");
        Some(format!(
            "{} really used only {}, but also opened {}. `gpualloc run --gpus {}` or CUDA_VISIBLE_DEVICES keeps it off \
             the rest.",
            framework.owner(),
            list(&used),
            list(&idle),
            used.len()
        ))
    })
}

fn is_untouched_pool(usage: &Usage, framework: &Layer) -> bool {
    usage.layers.get(framework).is_some_and(|counter| counter.peak_bytes <= IDLE_BYTES)
}
