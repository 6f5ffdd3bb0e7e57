//! The way to this process's counts, which a forked child does not find.
//!
//! The child starts empty, and never touches what it inherited: other threads may have held locks there.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use gpualloc_account::Account;
use gpualloc_stats::job;
use gpualloc_stats::system_call::retry;
use gpualloc_stats::write::Lock;
use once_cell::race::OnceRef;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::host::System;
use super::{fork_gate, identity, settings};

/// It has a page to itself, and starts as zeros.
struct Root {
    process: OnceRef<'static, Account>,
    tried: Lock<bool>,
}

static ROOT: AtomicPtr<Root> = AtomicPtr::new(ptr::null_mut());

fn root() -> Option<&'static Root> {
    // SAFETY: it is null, or a page that is never unmapped, and all zeros is a valid `Root`.
    unsafe { ROOT.load(Acquire).as_ref() }
}

pub fn current() -> Option<&'static Account> {
    root()?.process.get()
}

/// None outside a job, or if the stats file cannot be made. That is tried once.
#[cold]
pub fn start() -> Option<&'static Account> {
    let Some(settings) = settings::get() else {
        // Within a job, there was no memory to keep them.
        job::folders(settings::variable(job::VARIABLE)?).for_each(job::Folder::mark_incomplete);
        return None;
    };
    fork_gate::without_fork(|| {
        let process = root().or_else(make_root).and_then(|root| {
            let mut tried = root.tried.lock();
            if !core::mem::replace(&mut *tried, true) {
                let process = Account::new(identity::make_stats_file(settings.jobs)?, &System, settings.stacks)?;
                root.process.set(process).ok()?;
            }
            root.process.get()
        });
        if process.is_none() {
            job::folders(settings.jobs).for_each(job::Folder::mark_incomplete);
        }
        process
    })
}

fn make_root() -> Option<&'static Root> {
    let (bytes, access) = (size_of::<Root>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the page is new, and nobody else knows it unless the exchange succeeds.
    unsafe {
        let page = retry(|| mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE)).ok()?;
        // This covers children that skip the fork handlers. Kernels before 4.14 lack it.
        let _ = retry(|| mm::madvise(page, bytes, Advice::LinuxWipeOnFork));
        if ROOT.compare_exchange(ptr::null_mut(), page.cast(), AcqRel, Acquire).is_err() {
            let _ = mm::munmap(page, bytes);
        }
    }
    root()
}

pub fn forget_parent() {
    ROOT.swap(ptr::null_mut(), AcqRel);
}
