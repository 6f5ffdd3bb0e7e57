//! A hash map with 64-bit keys whose growth can fail, and the hashing that makes such keys.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

pub struct Map<V>(HashTable<(u64, V)>);

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<V: Copy> Map<V> {
    pub fn get(&self, key: u64) -> Option<V> {
        self.0.find(spread(key), |entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn get_or_make(&mut self, key: u64, make: impl FnOnce() -> Option<V>) -> Option<V> {
        self.get(key).or_else(|| {
            let value = make()?;
            self.replace(key, value).map(|_| value)
        })
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u64, V) -> bool) {
        self.0.retain(|entry| keep(entry.0, entry.1));
    }

    pub fn entries(&self) -> impl Iterator<Item = (u64, V)> {
        self.0.iter().copied()
    }

    pub fn values(&self) -> impl Iterator<Item = V> {
        self.0.iter().map(|entry| entry.1)
    }
}

impl<V> Map<V> {
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.0.find_mut(spread(key), |entry| entry.0 == key).map(|entry| &mut entry.1)
    }

    /// Gives the value that was there, or None if there is no memory.
    pub fn replace(&mut self, key: u64, value: V) -> Option<Option<V>> {
        let hasher = |entry: &(u64, V)| spread(entry.0);
        self.0.try_reserve(1, hasher).ok()?;
        Some(match self.0.entry(spread(key), |entry| entry.0 == key, hasher) {
            Entry::Occupied(mut entry) => Some(core::mem::replace(&mut entry.get_mut().1, value)),
            Entry::Vacant(entry) => {
                entry.insert((key, value));
                None
            }
        })
    }

    /// False if the key is there already, which then keeps its value. None if there is no memory.
    #[inline(always)]
    pub fn add(&mut self, key: u64, value: V) -> Option<bool> {
        let hasher = |entry: &(u64, V)| spread(entry.0);
        self.0.try_reserve(1, hasher).ok()?;
        let Entry::Vacant(entry) = self.0.entry(spread(key), |entry| entry.0 == key, hasher) else {
            return Some(false);
        };
        entry.insert((key, value));
        Some(true)
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        Some(self.0.find_entry(spread(key), |entry| entry.0 == key).ok()?.remove().0.1)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.iter_mut().map(|entry| &mut entry.1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Folds `value` into a hash. Stacks and texts are known by such a hash alone: among the few hundred thousand that a
/// process can have, the chance that two collide is under one in a hundred million.
#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    let product = u128::from(hash ^ value ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn spread(key: u64) -> u64 {
    mix(0, key)
}

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    hash_all(bytes.iter().copied())
}

pub fn hash_all(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(mix(0, 0), |hash, byte| mix(hash, byte.into()))
}
