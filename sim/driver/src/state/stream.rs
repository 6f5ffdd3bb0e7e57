//! Streams. All work is done by the time that its call returns, so they matter for their device and for capture.

use super::context::{self, Context};
use super::handles::Handles;
use crate::abi::{Error, Outcome};

pub const NON_BLOCKING: u32 = 1;

const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

pub static STREAMS: Handles<Stream> = Handles::new(5, Error::InvalidHandle);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    Legacy,
    OfThread { thread: usize, context: usize },
    Created(usize),
}

#[derive(Clone, Copy)]
pub struct Stream {
    pub identity: Identity,
    pub context: &'static Context,
    pub flags: u32,
    pub priority: i32,
}

pub fn this_thread() -> usize {
    // SAFETY: the call has no conditions.
    unsafe { libc::pthread_self() as usize }
}

pub fn resolve(handle: usize, zero_is_per_thread: bool) -> Outcome<Stream> {
    if handle > PER_THREAD {
        let stream = STREAMS.get(handle)?;
        return if stream.context.is_active() { Ok(stream) } else { Err(Error::ContextIsDestroyed) };
    }
    let context = context::current()?;
    let is_legacy = handle == LEGACY || (handle == 0 && !zero_is_per_thread);
    let identity = if is_legacy {
        Identity::Legacy
    } else {
        Identity::OfThread { thread: this_thread(), context: context.handle }
    };
    Ok(Stream { identity, context, flags: 0, priority: 0 })
}
