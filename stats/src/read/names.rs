//! Decodes once the stacks, libraries and modules that many rows share.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use super::image::{Image, Source};
use super::snapshot::{Code, Frame, Library, Module, Stack};
use crate::layout::{self, Id, MAX_FRAMES, Record};

pub fn string(source: &impl Source, id: Id) -> Result<String> {
    Ok(String::from_utf8_lossy(&source.text(id)?).into_owned())
}

pub struct Names<'a> {
    image: &'a Image,
    stacks: HashMap<Id, Stack>,
    codes: HashMap<Id, Arc<Code>>,
    libraries: HashMap<Id, Arc<Library>>,
    modules: HashMap<Id, Arc<Module>>,
}

impl<'a> Names<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self {
            image,
            stacks: HashMap::new(),
            codes: HashMap::new(),
            libraries: HashMap::new(),
            modules: HashMap::new(),
        }
    }

    pub fn stack(&mut self, id: Id) -> Result<Stack> {
        if let Some(known) = self.stacks.get(&id) {
            return Ok(known.clone());
        }
        let mut frames = Vec::new();
        // A backward pass within a recomputed forward pass has three, and damage could make a loop.
        (0..4).try_fold(id, |next, _| self.add_frames(next, &mut frames))?;
        let stack = frames.into();
        Ok(self.stacks.entry(id).or_insert(stack).clone())
    }

    /// Gives the stack with which it goes on.
    fn add_frames(&mut self, id: Id, frames: &mut Vec<Frame>) -> Result<Id> {
        if id == Id::NONE {
            return Ok(Id::NONE);
        }
        let record: layout::Stack = self.image.record(id)?;
        for word in self.image.words(id.word() + layout::Stack::TAIL, (record.frames as usize).min(MAX_FRAMES))? {
            frames.push(self.frame(Id(word >> 32), word as u32)?);
        }
        Ok(record.outer)
    }

    pub fn module(&mut self, id: Id) -> Result<Option<Arc<Module>>> {
        if id != Id::NONE && !self.modules.contains_key(&id) {
            let record: layout::Module = self.image.record(id)?;
            let module = Module { path: string(self.image, record.path)?, class: string(self.image, record.class)? };
            self.modules.insert(id, Arc::new(module));
        }
        Ok(self.modules.get(&id).cloned())
    }

    fn frame(&mut self, id: Id, place: u32) -> Result<Frame> {
        if self.codes.contains_key(&id) || self.image.record::<layout::Code>(id).is_ok() {
            return Ok(Frame::Python { code: self.code(id)?, line: place });
        }
        Ok(Frame::Native { library: self.library(id)?, offset: place })
    }

    pub fn code(&mut self, id: Id) -> Result<Arc<Code>> {
        if !self.codes.contains_key(&id) {
            let record: layout::Code = self.image.record(id)?;
            let code = Code { function: string(self.image, record.function)?, file: string(self.image, record.file)? };
            self.codes.insert(id, Arc::new(code));
        }
        Ok(self.codes[&id].clone())
    }

    pub fn optional_library(&mut self, id: Id) -> Result<Option<Arc<Library>>> {
        (id != Id::NONE).then(|| self.library(id)).transpose()
    }

    fn library(&mut self, id: Id) -> Result<Arc<Library>> {
        if !self.libraries.contains_key(&id) {
            let record: layout::Library = self.image.record(id)?;
            let path = OsString::from_vec(self.image.text(record.path)?).into();
            self.libraries.insert(id, Arc::new(Library { path, build_id: self.image.text(record.build_id)? }));
        }
        Ok(self.libraries[&id].clone())
    }
}
