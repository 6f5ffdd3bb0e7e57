//! Stream capture, and the calls that invalidate it.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::context::Context;
use super::stream::{Identity, NON_BLOCKING, Stream, this_thread};
use super::{device, lock};
use crate::abi::{Error, Outcome, require};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
/// The length of `CAPTURES`, so that calls take no lock when nothing is captured.
static OPEN: AtomicUsize = AtomicUsize::new(0);
static BEGUN: AtomicUsize = AtomicUsize::new(0);
/// In all captures so far.
pub static KERNELS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

struct Capture {
    state: State,
    mode: u32,
    thread: usize,
    /// The first is the one on which it began.
    streams: Vec<Stream>,
}

#[derive(Clone, Copy)]
pub struct State {
    pub id: usize,
    pub graph: usize,
    pub valid: bool,
}

impl Capture {
    fn includes(&self, stream: Stream) -> bool {
        self.streams.iter().any(|member| member.identity == stream.identity)
    }

    /// The legacy stream waits for every blocking stream of its context.
    fn blocks(&self, stream: Stream) -> bool {
        let blocking =
            |member: &Stream| member.flags & NON_BLOCKING == 0 && member.context.handle == stream.context.handle;
        stream.identity == Identity::Legacy && self.streams.iter().any(blocking)
    }
}

fn invalidate(error: Error, affected: impl Fn(&Capture) -> bool) -> Outcome {
    let mut outcome = Ok(());
    if OPEN.load(SeqCst) > 0 {
        for capture in lock(&CAPTURES).iter_mut().filter(|capture| affected(capture)) {
            capture.state.valid = false;
            outcome = Err(error);
        }
    }
    outcome
}

/// Every call that cuda.h deems potentially unsafe starts with this.
pub fn unsafe_call() -> Outcome {
    device::driver()?;
    invalidate(Error::CaptureUnsupported, |capture| {
        let own = capture.thread == this_thread() && capture.mode != RELAXED;
        MODE.get() != RELAXED && (own || (MODE.get() == GLOBAL && capture.mode == GLOBAL))
    })
}

pub fn wait_for_stream(stream: Stream) -> Outcome {
    invalidate(Error::CaptureUnsupported, |capture| capture.includes(stream))?;
    invalidate(Error::CaptureImplicit, |capture| capture.blocks(stream))?;
    unsafe_call()
}

pub fn wait_for_context(context: &Context) -> Outcome {
    invalidate(Error::CaptureUnsupported, |capture| capture.streams[0].context.handle == context.handle)
}

pub fn exchange_mode(mode: u32) -> Outcome<u32> {
    require(mode <= RELAXED).map(|()| MODE.replace(mode))
}

/// Only asks, and so invalidates nothing.
pub fn state(stream: Stream) -> Outcome<Option<State>> {
    if OPEN.load(SeqCst) == 0 {
        return Ok(None);
    }
    let captures = lock(&CAPTURES);
    if captures.iter().any(|capture| capture.blocks(stream)) {
        return Err(Error::CaptureImplicit);
    }
    Ok(captures.iter().find(|capture| capture.includes(stream)).map(|capture| capture.state))
}

/// Puts work on a stream. Gives the capture that takes it, if it is not to run now.
pub fn submit(stream: Stream) -> Outcome<Option<State>> {
    invalidate(Error::CaptureImplicit, |capture| capture.blocks(stream))?;
    match state(stream)? {
        Some(state) if !state.valid => Err(Error::CaptureInvalidated),
        state => Ok(state),
    }
}

pub fn begin(stream: Stream, mode: u32, graph: impl FnOnce() -> usize) -> Outcome {
    require(mode <= RELAXED)?;
    if stream.identity == Identity::Legacy {
        return Err(Error::CaptureUnsupported);
    }
    let mut captures = lock(&CAPTURES);
    if captures.iter().any(|capture| capture.includes(stream)) {
        return Err(Error::IllegalState);
    }
    let state = State { id: BEGUN.fetch_add(1, SeqCst) + 1, graph: graph(), valid: true };
    captures.push(Capture { state, mode, thread: this_thread(), streams: vec![stream] });
    OPEN.store(captures.len(), SeqCst);
    Ok(())
}

/// A stream that waits for an event of a capture becomes part of it.
pub fn join(id: usize, stream: Stream) {
    let mut captures = lock(&CAPTURES);
    if let Some(capture) = captures.iter_mut().find(|capture| capture.state.id == id && !capture.includes(stream)) {
        capture.streams.push(stream);
    }
}

pub fn end(stream: Stream) -> Outcome<State> {
    let mut captures = lock(&CAPTURES);
    let at = captures.iter().position(|capture| capture.includes(stream)).ok_or(Error::IllegalState)?;
    if captures[at].streams[0].identity != stream.identity {
        return Err(Error::CaptureUnmatched);
    }
    let capture = captures.swap_remove(at);
    OPEN.store(captures.len(), SeqCst);
    if capture.mode != RELAXED && capture.thread != this_thread() {
        Err(Error::CaptureWrongThread)
    } else {
        Ok(capture.state)
    }
}
