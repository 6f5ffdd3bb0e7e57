//! The three ways by which a program reaches a hook: by link, by `dlsym` and by `cuGetProcAddress`.

mod dlsym;
pub mod forward;
pub mod proc_address;

use gpualloc_stats::layout::Note;

use crate::account;

/// The program has been given a function that may allocate unseen.
fn note_unknown(name: &[u8]) {
    account::count(|tracker| {
        tracker.process.segment.note(Note::UnknownFunction, Some(name));
        Some(())
    });
}

/// Whether the table hooks any variant of this function.
fn has_variant_of(name: &[u8]) -> bool {
    crate::table::HOOKS.iter().any(|hook| base_name(hook.symbol.name.as_bytes()) == base_name(name))
}

/// `cuMemAllocAsync` for `cuMemAllocAsync_v2_ptsz`.
fn base_name(name: &[u8]) -> &[u8] {
    if name.starts_with(b"cu") { name.split(|&byte| byte == b'_').next().unwrap_or(name) } else { name }
}
