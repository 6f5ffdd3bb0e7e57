//! Streams and events.

use crate::abi::{Error, Outcome, Pointer, require};
use crate::state::context::{self, CONTEXTS, Context};
use crate::state::handles::Handles;
use crate::state::stream::{Identity, NON_BLOCKING, STREAMS, Stream, resolve};
use crate::state::{capture, contents, pool};

/// Every kernel takes this long, so that whatever a program chooses by timing is the same in each run. Tuners repeat a
/// kernel for a fixed time, so a shorter one would only make them slower.
const KERNEL_MS: f32 = 1.0;

static EVENTS: Handles<Event> = Handles::new(9, Error::InvalidHandle);

#[derive(Clone, Copy, Default)]
struct Event {
    /// How many kernels the process had run.
    recorded_at: Option<u64>,
    capture: Option<usize>,
}

fn create(handle: Pointer<usize>, context: &'static Context, flags: u32, priority: i32) -> Outcome {
    require(flags <= NON_BLOCKING)?;
    let make = |handle| Stream { identity: Identity::Created(handle), context, flags, priority };
    handle.fill(|| Ok(STREAMS.insert_with(make)))
}

export! {
    fn cuStreamCreate @ 2000 (handle: Pointer<usize>, flags: u32) { create(handle, context::current()?, flags, 0) }
    fn cuStreamCreateWithPriority @ 5050 (handle: Pointer<usize>, flags: u32, priority: i32) {
        create(handle, context::current()?, flags, priority)
    }
    fn cuGreenCtxStreamCreate @ 12050 (handle: Pointer<usize>, green: usize, flags: u32, priority: i32) {
        create(handle, CONTEXTS.get(green)?, flags, priority)
    }
    fn cuStreamDestroy @ 2000 | cuStreamDestroy_v2 @ 4000 (handle: usize) { STREAMS.remove(handle).map(drop) }
    fn cuStreamQuery @ 2000 | cuStreamQuery_ptsz @ 7000 (handle: usize) {
        capture::wait_for_stream(resolve(handle, PER_THREAD)?)
    }
    fn cuStreamSynchronize @ 2000 | cuStreamSynchronize_ptsz @ 7000 (handle: usize) {
        let stream = resolve(handle, PER_THREAD)?;
        stream.context.device.queue.wait();
        capture::wait_for_stream(stream).map(|()| pool::release_above_thresholds())
    }
    fn cuStreamGetCtx @ 9020 | cuStreamGetCtx_ptsz @ 9020 (handle: usize, context: Pointer<usize>) {
        context.put(resolve(handle, PER_THREAD)?.context.handle)
    }
    fn cuStreamGetCtx_v2 @ 12050 | cuStreamGetCtx_v2_ptsz @ 12050 (handle: usize, context: Pointer<usize>, green: Pointer<usize>) {
        let own = resolve(handle, PER_THREAD)?.context;
        green.offer(if own.role == context::Role::Green { own.handle } else { 0 });
        context.put(own.owner()?.handle)
    }
    fn cuStreamGetDevice @ 12080 | cuStreamGetDevice_ptsz @ 12080 (handle: usize, ordinal: Pointer<i32>) {
        ordinal.put(resolve(handle, PER_THREAD)?.context.device.ordinal)
    }
    fn cuStreamGetFlags @ 5050 | cuStreamGetFlags_ptsz @ 7000 (handle: usize, flags: Pointer<u32>) {
        flags.put(resolve(handle, PER_THREAD)?.flags)
    }
    fn cuStreamGetPriority @ 5050 | cuStreamGetPriority_ptsz @ 7000 (handle: usize, priority: Pointer<i32>) {
        priority.put(resolve(handle, PER_THREAD)?.priority)
    }
    fn cuStreamGetId @ 12000 | cuStreamGetId_ptsz @ 12000 (handle: usize, id: Pointer<usize>) {
        resolve(handle, PER_THREAD).and_then(|_| id.put(handle))
    }
    fn cuStreamWaitEvent @ 3020 | cuStreamWaitEvent_ptsz @ 7000 (handle: usize, event: usize) {
        let stream = resolve(handle, PER_THREAD)?;
        if let Some(id) = EVENTS.get(event)?.capture {
            capture::join(id, stream);
        }
        Ok(())
    }
    fn cuLaunchHostFunc @ 10000 | cuLaunchHostFunc_ptsz @ 10000 | cuLaunchHostFunc_v2 @ 13010
        | cuLaunchHostFunc_v2_ptsz @ 13010 (handle: usize, function: Option<extern "C" fn(usize)>, data: usize)
    {
        if capture::submit(resolve(handle, PER_THREAD)?)?.is_none() {
            function.ok_or(Error::InvalidValue)?(data);
        }
        Ok(())
    }
    fn cuStreamAddCallback @ 5000 | cuStreamAddCallback_ptsz @ 7000 (
        handle: usize, function: Option<extern "C" fn(usize, u32, usize)>, data: usize,
    ) {
        capture::wait_for_stream(resolve(handle, PER_THREAD)?)?;
        function.ok_or(Error::InvalidValue)?(handle, 0, data);
        Ok(())
    }

    fn cuEventCreate @ 2000 (event: Pointer<usize>) {
        event.fill(|| context::current().map(|_| EVENTS.insert(Event::default())))
    }
    // Work is done by the time that its call returns, so another process's event has always happened.
    fn cuIpcGetEventHandle @ 4010 (handle: Pointer<[u8; 64]>, event: usize) { EVENTS.get(event).and_then(|_| handle.put([0; 64])) }
    fn cuIpcOpenEventHandle @ 4010 (event: Pointer<usize>) {
        event.fill(|| context::current().map(|_| EVENTS.insert(Event::default())))
    }
    fn cuEventDestroy @ 2000 | cuEventDestroy_v2 @ 4000 (event: usize) { EVENTS.remove(event).map(drop) }
    fn cuEventRecord @ 2000 | cuEventRecord_ptsz @ 7000 | cuEventRecordWithFlags @ 11010
        | cuEventRecordWithFlags_ptsz @ 11010 (event: usize, handle: usize)
    {
        let capture = capture::submit(resolve(handle, PER_THREAD)?)?.map(|state| state.id);
        EVENTS.with(event, |event| *event = Event { recorded_at: Some(contents::kernels_run()), capture })
    }
    fn cuEventQuery @ 2000 (event: usize) { EVENTS.get(event).and_then(|_| capture::unsafe_call()) }
    fn cuEventSynchronize @ 2000 (event: usize) {
        EVENTS.get(event).and_then(|_| capture::unsafe_call()).map(|()| pool::release_above_thresholds())
    }
    fn cuEventElapsedTime @ 2000 | cuEventElapsedTime_v2 @ 12080 (milliseconds: Pointer<f32>, start: usize, end: usize) {
        let time = |event| EVENTS.get(event)?.recorded_at.ok_or(Error::InvalidHandle);
        milliseconds.put(time(end)?.saturating_sub(time(start)?).max(1) as f32 * KERNEL_MS)
    }
}
