//! Allocation that can fail. Running out of host memory must not abort the program.

use alloc::vec::Vec;

pub fn push<T>(list: &mut Vec<T>, item: T) -> Option<()> {
    list.try_reserve(1).ok()?;
    list.push(item);
    Some(())
}

pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let (mut list, mut items) = (Vec::new(), items.into_iter());
    list.try_reserve_exact(items.size_hint().0).ok()?;
    items.try_for_each(|item| push(&mut list, item))?;
    Some(list)
}

/// Nothing that hooks share is ever freed, since hooks run until the process's last instant.
pub fn leak<T>(value: T) -> Option<&'static T> {
    collect([value])?.leak().first()
}
