//! Writes each text, function, module and stack to the segment once.

use gpualloc_stats::layout::{Code, Id, Module};
use gpualloc_stats::write::Segment;

use crate::map::{Map, hash_bytes, mix};

#[derive(Default)]
pub struct Names {
    texts: Map<Id>,
    codes: Map<Id>,
    modules: Map<Id>,
    stacks: Map<Id>,
}

impl Names {
    pub fn text(&mut self, segment: &Segment, text: &[u8]) -> Option<Id> {
        self.texts.get_or_make(hash_bytes(text), || segment.text(text))
    }

    /// `key` stands for the code object's content, and `read` gives its name and file.
    pub fn code<T: AsRef<[u8]>>(&mut self, segment: &Segment, key: u64, read: impl FnOnce() -> [T; 2]) -> Option<Id> {
        if let Some(known) = self.codes.get(key) {
            return Some(known);
        }
        let [function, file] = read().map(|text| self.text(segment, text.as_ref()));
        self.codes.get_or_make(key, || segment.append(Code { function: function?, file: file? }))
    }

    pub fn known_module(&self, key: u64) -> Option<Id> {
        self.modules.get(key)
    }

    pub fn module(&mut self, segment: &Segment, key: u64, path: &[u8], build_id: &[u8]) -> Option<Id> {
        let (path, build_id) = (self.text(segment, path)?, self.text(segment, build_id)?);
        self.modules.get_or_make(key, || segment.append(Module { path, build_id }))
    }

    pub fn stack(&mut self, segment: &Segment, frames: &[(Id, u32)]) -> Option<Id> {
        let key = frames.iter().fold(0, |hash, &(id, place)| mix(hash, id.0 << 32 | u64::from(place)));
        self.stacks.get_or_make(key, || segment.stack(frames))
    }
}
