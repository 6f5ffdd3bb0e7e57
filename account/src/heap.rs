//! Allocation that can fail. Running out of host memory must not abort the program.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

pub fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    list.try_reserve(1).ok()?;
    list.push(item);
    Some(())
}

pub fn with_room<T>(items: usize) -> Option<Vec<T>> {
    let mut list = Vec::new();
    list.try_reserve_exact(items).ok().map(|()| list)
}

pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let (mut list, mut items) = (Vec::new(), items.into_iter());
    list.try_reserve_exact(items.size_hint().0).ok()?;
    items.try_for_each(|item| push(&mut list, item))?;
    Some(list)
}

/// Nothing that hooks share is ever freed, since hooks run until the process's last instant.
///
/// All such values form one list. Otherwise LeakSanitizer would fail the program for one that nothing else points to:
/// the loser of a race to set it, or what a forked child has inherited.
pub fn leak<T>(value: T) -> Option<&'static T> {
    #[used]
    static NEWEST: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    let entry @ (value, earlier) = collect([(value, AtomicPtr::default())])?.leak().first()?;
    earlier.store(NEWEST.swap(ptr::from_ref(entry).cast_mut().cast(), Relaxed), Relaxed);
    Some(value)
}
