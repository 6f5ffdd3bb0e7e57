//! Answers the simulated cuDNN's questions from the real one, which needs no GPU for that. sim/cudnn has the questions.

use std::env;
use std::ffi::{CString, c_void};
use std::io::{self, BufRead};
use std::ptr::null_mut;

use anyhow::{Context, Result};
use gpualloc_sim_cudnn::{ANSWERER, Answer, Descriptor, Engine, Question, Value, kinds, names, types};
use libloading::Library;

/// The behaviour of an engine that compiles its kernel when a plan is made, which takes seconds.
const COMPILES: u32 = 0;
const MOST_NOTES: usize = 32;

/// Until the program has closed its end.
pub fn serve() -> Result<()> {
    rustix::thread::set_name(&CString::new(ANSWERER)?)?;
    // A program that waits for all its children must not wait for this one.
    // SAFETY: there is no other thread.
    unsafe { libc::daemon(1, 1) };
    // SAFETY: these are the simulated driver, of which cuDNN wants a few names, and the cuDNN that the program came with.
    let libraries = env::args_os().skip(1).map(|path| unsafe { Library::new(path) }).collect::<Result<Vec<_>, _>>()?;
    let cudnn = Cudnn::of(libraries.last().context("no cuDNN was named")?)?;
    let mut last: Option<(Question, Option<Choices>)> = None;
    for line in io::stdin().lock().lines() {
        let question: Question = serde_json::from_str(&line?)?;
        let place = question.place;
        last =
            last.filter(|(earlier, _)| (&earlier.card, &earlier.heuristics) == (&question.card, &question.heuristics));
        let (_, choices) = last.get_or_insert_with(|| {
            let choices = Choices::ask(&cudnn, &question);
            (question, choices)
        });
        let answer = choices.as_ref().and_then(|choices| match place {
            Some(place) => Some(choices.workspace_bytes(place).map_or(Answer::NoPlan, Answer::WorkspaceBytes)),
            None => choices.engines().map(Answer::Engines),
        });
        println!("{}", serde_json::to_string(&answer.unwrap_or(Answer::Unknown))?);
    }
    Ok(())
}

/// The engines that cuDNN recommends for one graph on one card.
struct Choices<'a> {
    configurations: Vec<Handle<'a>>,
    device: Handle<'a>,
    /// The configurations refer to its graph.
    _heuristics: Handle<'a>,
}

impl<'a> Choices<'a> {
    fn ask(cudnn: &'a Cudnn, question: &Question) -> Option<Self> {
        let json = (names::DEVICE_JSON, Value::Plain(types::CHAR, question.card.clone().into_bytes()));
        let device = cudnn.build(&Descriptor { kind: kinds::DEVICE, attributes: vec![json] })?.finalised()?;
        let heuristics = cudnn.build(&question.heuristics)?;
        heuristics.set(names::HEURISTICS_DEVICE, types::DESCRIPTOR, &[device.raw])?;
        let heuristics = heuristics.finalised()?;
        let count = heuristics.get::<usize>(names::HEURISTICS_RESULTS, types::DESCRIPTOR, &mut [])?;
        let mut configurations = (0..count).map(|_| cudnn.create(kinds::CONFIGURATION)).collect::<Option<Vec<_>>>()?;
        let mut raw: Vec<_> = configurations.iter().map(|one| one.raw).collect();
        configurations.truncate(heuristics.get(names::HEURISTICS_RESULTS, types::DESCRIPTOR, &mut raw)?);
        Some(Self { configurations, device, _heuristics: heuristics })
    }

    fn engines(&self) -> Option<Vec<Engine>> {
        (0..self.configurations.len()).find_map(|place| self.workspace_bytes(place))?;
        self.configurations.iter().map(engine_of).collect()
    }

    fn workspace_bytes(&self, place: usize) -> Option<u64> {
        let configuration = self.configurations.get(place)?;
        if engine_of(configuration)?.behaviour_notes.contains(&COMPILES) {
            return configuration.number(names::CONFIGURATION_WORKSPACE)?.try_into().ok();
        }
        let plan = configuration.cudnn.create(kinds::PLAN)?;
        plan.set(names::PLAN_CONFIGURATION, types::DESCRIPTOR, &[configuration.raw])?;
        plan.set(names::PLAN_DEVICE, types::DESCRIPTOR, &[self.device.raw])?;
        plan.finalised()?.number(names::PLAN_WORKSPACE)?.try_into().ok()
    }
}

fn engine_of(configuration: &Handle) -> Option<Engine> {
    let engine = configuration.cudnn.create(kinds::ENGINE)?;
    configuration.get(names::CONFIGURATION_ENGINE, types::DESCRIPTOR, &mut [engine.raw])?;
    let notes = |name, of_type| {
        let mut notes = [0; MOST_NOTES];
        engine.get(name, of_type, &mut notes).and_then(|count| Some(notes.get(..count)?.to_vec()))
    };
    Some(Engine {
        index: engine.number(names::ENGINE_INDEX)?,
        numerical_notes: notes(names::ENGINE_NUMERICAL_NOTES, types::NUMERICAL_NOTE)?,
        behaviour_notes: notes(names::ENGINE_BEHAVIOUR_NOTES, types::BEHAVIOUR_NOTE)?,
    })
}

struct Cudnn {
    create: extern "C" fn(u32, *mut usize) -> u32,
    destroy: extern "C" fn(usize) -> u32,
    finalise: extern "C" fn(usize) -> u32,
    set: extern "C" fn(usize, u32, u32, usize, *const c_void) -> u32,
    get: extern "C" fn(usize, u32, u32, usize, *mut usize, *mut c_void) -> u32,
}

impl Cudnn {
    fn of(library: &Library) -> Result<Self> {
        // SAFETY: the types are those of cudnn_graph.h, and the library stays loaded for as long as this is used.
        unsafe {
            Ok(Self {
                create: *library.get(b"cudnnBackendCreateDescriptor")?,
                destroy: *library.get(b"cudnnBackendDestroyDescriptor")?,
                finalise: *library.get(b"cudnnBackendFinalize")?,
                set: *library.get(b"cudnnBackendSetAttribute")?,
                get: *library.get(b"cudnnBackendGetAttribute")?,
            })
        }
    }

    fn create(&self, kind: u32) -> Option<Handle<'_>> {
        let mut raw = 0;
        ((self.create)(kind, &mut raw) == 0).then(|| Handle { cudnn: self, raw, parts: Vec::new() })
    }

    /// Its parts are finalised, and it is not.
    fn build(&self, descriptor: &Descriptor) -> Option<Handle<'_>> {
        let mut handle = self.create(descriptor.kind)?;
        for (name, value) in &descriptor.attributes {
            match value {
                Value::Plain(of_type, bytes) => handle.set(*name, *of_type, bytes)?,
                Value::Descriptors(all) => {
                    let parts = all.iter().map(|part| self.build(part)?.finalised()).collect::<Option<Vec<_>>>()?;
                    handle.set(*name, types::DESCRIPTOR, &Vec::from_iter(parts.iter().map(|part| part.raw)))?;
                    handle.parts.extend(parts);
                }
            }
        }
        Some(handle)
    }
}

/// One of cuDNN's descriptors.
struct Handle<'a> {
    cudnn: &'a Cudnn,
    raw: usize,
    parts: Vec<Handle<'a>>,
}

impl Handle<'_> {
    fn set<T>(&self, name: u32, of_type: u32, elements: &[T]) -> Option<()> {
        let count = size_of_val(elements) / types::bytes(of_type);
        ((self.cudnn.set)(self.raw, name, of_type, count, elements.as_ptr().cast()) == 0).then_some(())
    }

    /// Gives the count of elements: of all that there are, if there is no room.
    fn get<T>(&self, name: u32, of_type: u32, room: &mut [T]) -> Option<usize> {
        let (mut count, start) = (0, if room.is_empty() { null_mut() } else { room.as_mut_ptr().cast() });
        ((self.cudnn.get)(self.raw, name, of_type, room.len(), &mut count, start) == 0).then_some(count)
    }

    fn number(&self, name: u32) -> Option<i64> {
        let mut number = [0];
        self.get(name, types::INT64, &mut number).map(|_| number[0])
    }

    fn finalised(self) -> Option<Self> {
        ((self.cudnn.finalise)(self.raw) == 0).then_some(self)
    }
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        (self.cudnn.destroy)(self.raw);
    }
}
