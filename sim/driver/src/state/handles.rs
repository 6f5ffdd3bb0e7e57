//! Tables of the objects that callers know by handle. A handle's value is reused as soon as it is free.

use std::sync::Mutex;

use super::{device, lock};
use crate::abi::{Error, Outcome};

const STEP: usize = 16;

pub struct Handles<T> {
    first: usize,
    unknown: Error,
    slots: Mutex<Slots<T>>,
}

struct Slots<T> {
    objects: Vec<Option<T>>,
    vacant: Vec<usize>,
}

impl<T> Handles<T> {
    /// `tag` keeps this table's values apart from the others'.
    pub const fn new(tag: u8, unknown: Error) -> Self {
        Self {
            first: (tag as usize) << 32,
            unknown,
            slots: Mutex::new(Slots { objects: Vec::new(), vacant: Vec::new() }),
        }
    }

    pub fn insert(&self, object: T) -> usize {
        self.insert_with(|_| object)
    }

    /// For an object that knows its own handle.
    pub fn insert_with(&self, make: impl FnOnce(usize) -> T) -> usize {
        let mut slots = lock(&self.slots);
        let index = slots.vacant.pop().unwrap_or_else(|| {
            slots.objects.push(None);
            slots.objects.len() - 1
        });
        let handle = self.first + index * STEP;
        slots.objects[index] = Some(make(handle));
        handle
    }

    /// Checks the driver before any lock is taken, since a forked child may have inherited it locked.
    fn index(&self, handle: usize) -> Outcome<usize> {
        device::driver()?;
        handle
            .checked_sub(self.first)
            .filter(|offset| offset % STEP == 0)
            .map(|offset| offset / STEP)
            .ok_or(self.unknown)
    }

    pub fn with<R>(&self, handle: usize, action: impl FnOnce(&mut T) -> R) -> Outcome<R> {
        let index = self.index(handle)?;
        lock(&self.slots).objects.get_mut(index).and_then(Option::as_mut).map(action).ok_or(self.unknown)
    }

    pub fn remove(&self, handle: usize) -> Outcome<T> {
        let index = self.index(handle)?;
        let mut slots = lock(&self.slots);
        let object = slots.objects.get_mut(index).and_then(Option::take).ok_or(self.unknown)?;
        slots.vacant.push(index);
        Ok(object)
    }

    pub fn remove_where(&self, is_removed: impl Fn(&T) -> bool) {
        let Slots { objects, vacant } = &mut *lock(&self.slots);
        for (index, slot) in objects.iter_mut().enumerate() {
            if slot.take_if(|object| is_removed(object)).is_some() {
                vacant.push(index);
            }
        }
    }
}

impl<T: Clone> Handles<T> {
    pub fn get(&self, handle: usize) -> Outcome<T> {
        self.with(handle, |object| object.clone())
    }

    pub fn all(&self) -> Vec<T> {
        lock(&self.slots).objects.iter().flatten().cloned().collect()
    }
}
