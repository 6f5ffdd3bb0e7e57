//! One figure in two reports.

use std::collections::BTreeMap;

use serde::Serialize;

/// What is absent from one report counts as zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    pub old: u64,
    pub new: u64,
    pub change: i128,
}

impl Change {
    pub(super) fn of<T>([old, new]: [Option<T>; 2], bytes: impl Fn(T) -> u64) -> Self {
        let (old, new) = (old.map_or(0, &bytes), new.map_or(0, &bytes));
        Self { old, new, change: i128::from(new) - i128::from(old) }
    }
}

/// Puts the items of the old and the new side that have the same key beside each other.
pub(super) fn align<K: Ord, T>(sides: [impl IntoIterator<Item = (K, T)>; 2]) -> BTreeMap<K, [Option<T>; 2]> {
    let mut aligned: BTreeMap<K, [Option<T>; 2]> = BTreeMap::new();
    for (side, items) in sides.into_iter().enumerate() {
        for (key, item) in items {
            aligned.entry(key).or_default()[side] = Some(item);
        }
    }
    aligned
}
