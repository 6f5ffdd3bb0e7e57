//! Names what is in JAX's pool: a made-up innermost frame says what it is, and the Python frames say who asked.

use core::cell::Cell;

use gpualloc_account::map::{hash_bytes, mix};
use gpualloc_account::{Caller, Description, Names, Shape, Wanted, heap};
use gpualloc_stats::layout::Id;

use super::pjrt::Api;
use crate::call::Call;

/// The file of the made-up frames.
const FILE: &[u8] = b"<JAX>";

/// Such as "results of " and "jit_step".
#[derive(Clone, Copy)]
pub struct Title<'a> {
    words: &'static str,
    name: &'a [u8],
    /// Equal for equal titles.
    key: u64,
}

impl<'a> Title<'a> {
    pub const FROM_HOST: Self = Self::fixed("copies from the host", 1);
    pub const COPIED: Self = Self::fixed("copies of arrays", 2);
    pub const EMPTY: Self = Self::fixed("empty arrays", 3);
    /// What only the pool's counters show: its rounding, frees that are still to come, and XLA's own scratch space.
    pub const REST: Self = Self::fixed("in no array", 4);

    const fn fixed(words: &'static str, key: u64) -> Self {
        Self { words, name: b"", key }
    }

    pub fn results(name: &'a Name) -> Self {
        Self { words: "results of ", name: &name.text, key: name.hash }
    }

    pub fn temporaries(name: &'a Name) -> Self {
        Self { words: "temporaries of ", name: &name.text, key: !name.hash }
    }

    fn stack(self, names: &Names, outer: Id) -> Option<Id> {
        let function = heap::collect(self.words.bytes().chain(self.name.iter().copied()))?;
        let code = names.code(mix(hash_bytes(FILE), self.key), || Some([function.as_slice(), FILE]))?;
        names.stack(&[(code, 0)], outer)
    }
}

/// An executable's.
pub struct Name {
    text: alloc::vec::Vec<u8>,
    hash: u64,
}

impl Name {
    pub fn new(text: &[u8]) -> Option<Self> {
        Some(Self { text: heap::collect(text.iter().copied())?, hash: hash_bytes(text) })
    }
}

/// By itself a title is a site that no line has asked for.
impl Caller for Title<'_> {
    fn fingerprint(&self, _: Wanted) -> Option<u64> {
        Some(mix(0, self.key))
    }

    fn describe(&self, names: &Names, wanted: Wanted) -> Description {
        let stack = wanted.frames.then(|| self.stack(names, Id::NONE)).flatten();
        Description { stack: stack.unwrap_or(Id::NONE), ..Description::default() }
    }
}

/// The calling thread's frames, which are walked once for all the buffers of one call.
#[derive(Default)]
pub struct Frames(Cell<Option<u64>>);

pub struct Origin<'a> {
    pub title: Title<'a>,
    pub frames: &'a Frames,
    pub buffer: Option<(Api, u64)>,
}

impl Caller for Origin<'_> {
    fn fingerprint(&self, wanted: Wanted) -> Option<u64> {
        let Frames(known) = self.frames;
        known.set(known.get().or_else(|| Call::WITHOUT_CALLER.fingerprint(wanted)));
        Some(mix(known.get()?, self.title.key))
    }

    fn describe(&self, names: &Names, wanted: Wanted) -> Description {
        // Describing can find the process's Python, after which the frames have another fingerprint.
        self.frames.0.set(None);
        let outer = Call::WITHOUT_CALLER.describe(names, wanted);
        let stack = wanted.frames.then(|| self.title.stack(names, outer.stack)).flatten();
        Description { stack: stack.unwrap_or(outer.stack), ..outer }
    }

    fn shape(&self) -> Option<Shape> {
        self.buffer.and_then(|(api, buffer)| api.shape(buffer))
    }
}
