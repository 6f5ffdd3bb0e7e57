//! Writes each text, function, library and stack to the stats file once.

use gpualloc_stats::layout::{Code, Id, Library, Module};
use gpualloc_stats::write::{Lock, StatsFile};

use crate::map::{Map, hash_bytes, mix};

pub struct Names {
    pub stats: &'static StatsFile,
    texts: Lock<Map<Id>>,
    codes: Lock<Map<Id>>,
    libraries: Lock<Map<Id>>,
    modules: Lock<Map<Id>>,
    stacks: Lock<Map<Id>>,
}

impl Names {
    pub(crate) fn new(stats: &'static StatsFile) -> Self {
        let [texts, codes, libraries, modules, stacks] = Default::default();
        Self { stats, texts, codes, libraries, modules, stacks }
    }

    pub fn text(&self, text: &[u8]) -> Option<Id> {
        self.texts.lock().get_or_make(hash_bytes(text), || self.stats.text(text))
    }

    /// `key` stands for a function's content, and `read` gives its name and file.
    pub fn code<T: AsRef<[u8]>>(&self, key: u64, read: impl FnOnce() -> Option<[T; 2]>) -> Option<Id> {
        self.with_texts(&self.codes, key, read, |[function, file]| self.stats.append(Code { function, file }))
    }

    /// `key` stands for an executable or library, and `read` gives its path and build id.
    pub fn library<T: AsRef<[u8]>>(&self, key: u64, read: impl FnOnce() -> Option<[T; 2]>) -> Option<Id> {
        self.with_texts(&self.libraries, key, read, |[path, build_id]| self.stats.append(Library { path, build_id }))
    }

    pub fn module(&self, path: &[u8], class: &[u8]) -> Option<Id> {
        let key = mix(hash_bytes(path), hash_bytes(class).rotate_left(1));
        let make = |[path, class]: [Id; 2]| self.stats.append(Module { path, class });
        self.with_texts(&self.modules, key, || Some([path, class]), make)
    }

    /// The frames are innermost first, and go on with those of `outer`.
    pub fn stack(&self, frames: &[(Id, u32)], outer: Id) -> Option<Id> {
        let key = frames.iter().fold(mix(0, outer.0), |hash, &(id, place)| mix(hash, id.0 << 32 | u64::from(place)));
        self.stacks.lock().get_or_make(key, || self.stats.stack(frames, outer))
    }

    fn with_texts<T: AsRef<[u8]>>(
        &self,
        known: &Lock<Map<Id>>,
        key: u64,
        read: impl FnOnce() -> Option<[T; 2]>,
        make: impl FnOnce([Id; 2]) -> Option<Id>,
    ) -> Option<Id> {
        if let Some(record) = known.lock().get(key) {
            return Some(record);
        }
        let [first, second] = read()?.map(|text| self.text(text.as_ref()));
        known.lock().get_or_make(key, || make([first?, second?]))
    }
}
