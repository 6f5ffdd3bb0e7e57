//! The graph interface. It records what is set on each descriptor, and gives the real cuDNN's engines and workspaces.
//! Where there is no answer, it has one engine that needs no workspace, and leaves a note.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use gpualloc_sim_cudnn::{Answer, Descriptor, Engine, Value, kinds, names, types};
use gpualloc_sim_machine::note;

use super::answers;
use crate::behaviours::{Call, SUCCESS, lock, new_handle};

const BAD_PARAMETER: usize = 2000;
const NOT_SUPPORTED: usize = 3000;

static OBJECTS: Mutex<BTreeMap<usize, Object>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
struct Object {
    descriptor: Descriptor,
    /// These two pass from a descriptor to any that is made of it. This is the note to leave if there is no answer.
    doubt: Option<&'static CStr>,
    choice: Option<Choice>,
}

/// One of the engines that the real cuDNN has recommended.
#[derive(Clone)]
struct Choice {
    heuristics: Arc<Descriptor>,
    place: usize,
    engine: Engine,
}

impl Object {
    fn workspace(&self) -> Answer {
        self.choice.as_ref().map_or(Answer::Unknown, |choice| answers::ask(&choice.heuristics, Some(choice.place)))
    }

    fn choices(&self) -> Vec<Option<Choice>> {
        let Answer::Engines(engines) = answers::ask(&self.descriptor, None) else { return vec![None] };
        let heuristics = Arc::new(self.descriptor.clone());
        let choice = |(place, engine)| Some(Choice { heuristics: heuristics.clone(), place, engine });
        engines.into_iter().enumerate().map(choice).collect()
    }
}

impl Call {
    /// `cudnnBackendCreateDescriptor(kind, *handle)`.
    pub fn create_descriptor(self) -> usize {
        let (kind, handle) = (self.number(1) as u32, new_handle());
        let doubt = match kind {
            10..=12 => Some(c"convolution"),
            // A product of matrices, of which older graphs build attention, and attention's own two passes.
            19 | 41 | 43 => Some(c"cudnn-attention"),
            _ => None,
        };
        if kind != kinds::VARIANT_PACK {
            let descriptor = Descriptor { kind, attributes: Vec::new() };
            lock(&OBJECTS).insert(handle, Object { descriptor, doubt, choice: None });
        }
        self.put(2, handle)
    }

    pub fn destroy_descriptor(self) -> usize {
        lock(&OBJECTS).remove(&self.word(1));
        SUCCESS
    }

    /// `cudnnBackendSetAttribute(handle, name, type, count, elements)`.
    pub fn set_attribute(self) -> usize {
        let (name, of_type, count) = (self.number(2) as u32, self.number(3) as u32, self.word(4));
        let mut objects = lock(&OBJECTS);
        let handles: &[usize] = if of_type == types::DESCRIPTOR { self.items(5, count) } else { &[] };
        let parts: Vec<Object> = handles.iter().filter_map(|handle| objects.get(handle)).cloned().collect();
        let Some(object) = objects.get_mut(&self.word(1)) else { return SUCCESS };
        object.doubt = parts.iter().find_map(|part| part.doubt).or(object.doubt);
        object.choice = parts.iter().find_map(|part| part.choice.clone()).or(object.choice.take());
        let value = match of_type {
            // These mean nothing in another process.
            types::HANDLE | types::POINTER => return SUCCESS,
            _ if name == names::HEURISTICS_DEVICE => return SUCCESS,
            types::DESCRIPTOR => Value::Descriptors(parts.into_iter().map(|part| part.descriptor).collect()),
            _ => Value::Plain(of_type, self.items(5, count * types::bytes(of_type)).to_vec()),
        };
        object.descriptor.attributes.push((name, value));
        SUCCESS
    }

    /// `cudnnBackendFinalize(handle)`.
    pub fn finalise(self) -> usize {
        let plan = lock(&OBJECTS).get(&self.word(1)).filter(|object| object.descriptor.kind == kinds::PLAN).cloned();
        match plan.map(|plan| (plan.workspace(), plan.doubt)) {
            Some((Answer::NoPlan, _)) => return NOT_SUPPORTED,
            Some((Answer::Unknown, doubt)) => note(doubt.unwrap_or(c"workspace cuDNN")),
            _ => {}
        }
        SUCCESS
    }

    /// `cudnnBackendGetAttribute(handle, name, type, room, *count, elements)`. Any other number is zero, and any other
    /// list is empty.
    pub fn get_attribute(self) -> usize {
        let Some(object) = lock(&OBJECTS).get(&self.word(1)).cloned() else { return BAD_PARAMETER };
        let engine = object.choice.as_ref().map(|choice| choice.engine.clone()).unwrap_or_default();
        match (self.number(2) as u32, self.number(3) as u32) {
            (names::HEURISTICS_RESULTS, _) => self.give_choices(&object.choices(), object.doubt),
            (names::CONFIGURATION_ENGINE | names::PLAN_CONFIGURATION, _) => {
                self.give_choices(&[object.choice], object.doubt)
            }
            (names::CONFIGURATION_WORKSPACE | names::PLAN_WORKSPACE, _) => match object.workspace() {
                Answer::WorkspaceBytes(bytes) => self.give(&[bytes]),
                _ => self.give(&[0u64]),
            },
            (names::GRAPH_ENGINE_COUNT, _) => self.give(&[1i64]),
            (names::ENGINE_INDEX, _) => self.give(&[engine.index]),
            (names::ENGINE_NUMERICAL_NOTES, _) => self.give(&engine.numerical_notes),
            (names::ENGINE_BEHAVIOUR_NOTES, _) => self.give(&engine.behaviour_notes),
            (_, types::INT64) => self.give(&[0i64]),
            (_, types::INT32) => self.give(&[0i32]),
            _ => self.put(5, 0i64),
        }
    }

    fn give<T: Copy>(&self, elements: &[T]) -> usize {
        self.items(6, self.word(4)).iter_mut().zip(elements).for_each(|(place, element)| *place = *element);
        self.give_count(elements.len())
    }

    /// The caller has made the descriptors that are to hold them.
    fn give_choices(&self, choices: &[Option<Choice>], doubt: Option<&'static CStr>) -> usize {
        let mut objects = lock(&OBJECTS);
        for (handle, choice) in self.items::<usize>(6, self.word(4)).iter().zip(choices) {
            if let Some(object) = objects.get_mut(handle) {
                (object.choice, object.doubt) = (choice.clone(), doubt);
            }
        }
        self.give_count(choices.len())
    }

    /// With no room, the caller asks how many there are.
    fn give_count(&self, count: usize) -> usize {
        self.put(5, if self.word(4) == 0 { count } else { count.min(self.word(4)) })
    }
}
