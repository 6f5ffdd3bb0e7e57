//! Why figures that are within a limit can still prove nothing. Each reason is in words that follow "the run".

use crate::format::{Layer, Process, Report, WarningCode};
use crate::text::Size;

/// The signals with which a person or a scheduler ends a program that would run for ever.
const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;

/// With these a framework has no pool of its own, so `driver` shows each of its buffers.
const WITHOUT_POOL: [(&str, &str); 6] = [
    ("PYTORCH_NO_CUDA_MEMORY_CACHING", ""),
    ("PYTORCH_CUDA_ALLOC_CONF", "cudaMallocAsync"),
    ("PYTORCH_ALLOC_CONF", "cudaMallocAsync"),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
    ("XLA_PYTHON_CLIENT_ALLOCATOR", "vmm"),
    ("TF_GPU_ALLOCATOR", "cuda_malloc"),
];

/// A request that was refused after `since_s` is in no figure, and nor is the work that would have followed it.
pub(super) fn ran_out(report: &Report, since_s: Option<f64>) -> Option<String> {
    let failures = report.usages().into_iter().flat_map(|joined| &joined.usage.failures);
    let refused = failures.filter(|one| !one.recovered && since_s.is_none_or(|since_s| one.at_s > since_s));
    match refused.map(|failure| failure.requested_bytes).max() {
        Some(bytes) => Some(format!("ran out of memory when it asked for {}", Size(bytes))),
        // A folded process keeps its warning, but only its last failure.
        None if since_s.is_none() && has_warning(report, WarningCode::OutOfMemory) => Some("ran out of memory".into()),
        None => None,
    }
}

pub(super) fn cut_short(report: &Report) -> Option<String> {
    let was_stopped =
        matches!(report.exit?.signal, Some(SIGINT | SIGTERM)) || has_warning(report, WarningCode::EndedByFit);
    (!report.succeeded() && !was_stopped).then(|| "failed, so it may not have reached its peak".to_owned())
}

/// A pool that cannot be seen into stays the same size while what is in it grows.
pub(super) fn hidden_pool(report: &Report) -> Option<String> {
    let has_pool = |process: &Process| {
        !WITHOUT_POOL.iter().any(|(name, part)| process.settings.get(*name).is_some_and(|value| value.contains(part)))
    };
    let mut missing = report.warnings.iter().filter(|warning| warning.code == WarningCode::LayerMissing);
    let is_hidden = missing.any(|warning| {
        report.processes.iter().find(|process| Some(&process.id) == warning.process.as_ref()).is_none_or(has_pool)
    });
    is_hidden.then(|| "has a framework whose tensors could not be told from its cache".to_owned())
}

/// One process can lack a layer that the others have.
pub(super) fn partly_unseen(report: &Report, layer: &Layer) -> Option<String> {
    let lacks_layer = |process: &Process| {
        let is_own = |name: &str| *layer == Layer::NVML || Layer::pooled_by(name).as_ref() == Some(layer);
        let uses = process.devices.iter().flat_map(|usage| &usage.libraries).any(|library| is_own(&library.name));
        uses && process.devices.iter().all(|usage| !usage.layers.contains_key(layer))
    };
    let pid = report.processes.iter().find(|process| lacks_layer(process))?.pid;
    Some(format!("has a process whose {layer} layer could not be seen (pid {pid})"))
}

fn has_warning(report: &Report, code: WarningCode) -> bool {
    report.warnings.iter().any(|warning| warning.code == code)
}
