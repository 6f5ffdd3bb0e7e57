//! Decodes once the stacks, modules and parts of a model that many rows share.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;
use std::string::String;
use std::sync::Arc;
use std::vec::Vec;

use super::image::{Image, Source};
use super::snapshot::{Code, Frame, ModelPart, Module, Stack};
use crate::layout::{self, Id, MAX_FRAMES, Record};

pub fn string(source: &impl Source, id: Id) -> Result<String> {
    Ok(String::from_utf8_lossy(&source.text(id)?).into_owned())
}

pub struct Names<'a> {
    image: &'a Image,
    stacks: HashMap<Id, Stack>,
    codes: HashMap<Id, Arc<Code>>,
    modules: HashMap<Id, Arc<Module>>,
    parts: HashMap<Id, Arc<ModelPart>>,
}

impl<'a> Names<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, stacks: HashMap::new(), codes: HashMap::new(), modules: HashMap::new(), parts: HashMap::new() }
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

    pub fn part(&mut self, id: Id) -> Result<Option<Arc<ModelPart>>> {
        if id != Id::NONE && !self.parts.contains_key(&id) {
            let record: layout::ModelPart = self.image.record(id)?;
            let part = ModelPart { path: string(self.image, record.path)?, class: string(self.image, record.class)? };
            self.parts.insert(id, Arc::new(part));
        }
        Ok(self.parts.get(&id).cloned())
    }

    fn frame(&mut self, id: Id, place: u32) -> Result<Frame> {
        if !self.codes.contains_key(&id) {
            let Ok(record) = self.image.record::<layout::Code>(id) else {
                return Ok(Frame::Native { module: self.module(id)?, offset: place });
            };
            let code = Code { function: string(self.image, record.function)?, file: string(self.image, record.file)? };
            self.codes.insert(id, Arc::new(code));
        }
        Ok(Frame::Python { code: self.codes[&id].clone(), line: place })
    }

    pub fn library(&mut self, id: Id) -> Result<Option<Arc<Module>>> {
        (id != Id::NONE).then(|| self.module(id)).transpose()
    }

    fn module(&mut self, id: Id) -> Result<Arc<Module>> {
        if !self.modules.contains_key(&id) {
            let record: layout::Module = self.image.record(id)?;
            let path = OsString::from_vec(self.image.text(record.path)?).into();
            self.modules.insert(id, Arc::new(Module { path, build_id: self.image.text(record.build_id)? }));
        }
        Ok(self.modules[&id].clone())
    }
}
