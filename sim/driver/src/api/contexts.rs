//! Created, primary and green contexts.

use crate::abi::{Error, Outcome, Pointer, require};
use crate::state::context::{self, CONTEXTS, Context, Role, current, primary};
use crate::state::device::{device, driver};
use crate::state::{capture, pool};

const SM_RESOURCE: u32 = 1;

fn create(handle: Pointer<usize>, ordinal: i32) -> Outcome {
    handle.fill(|| context::create(ordinal, Role::Created).and_then(|made| context::push(made).map(|()| made.handle)))
}

fn of_role(handle: usize, role: Role) -> Outcome<&'static Context> {
    Some(CONTEXTS.get(handle)?).filter(|context| context.role == role).ok_or(Error::InvalidContext)
}

fn given_or_current(handle: usize) -> Outcome<&'static Context> {
    if handle == 0 { current() } else { CONTEXTS.get(handle) }
}

fn synchronise(context: &Context) -> Outcome {
    context.device.queue.wait();
    capture::wait_for_context(context).map(|()| pool::release_above_thresholds())
}

export! {
    fn cuCtxCreate @ 2000 | cuCtxCreate_v2 @ 3020 (handle: Pointer<usize>, _flags: u32, ordinal: i32) {
        create(handle, ordinal)
    }
    fn cuCtxCreate_v3 @ 11040 (handle: Pointer<usize>, _affinities: usize, _count: i32, _flags: u32, ordinal: i32) {
        create(handle, ordinal)
    }
    fn cuCtxCreate_v4 @ 12050 (handle: Pointer<usize>, _parameters: usize, _flags: u32, ordinal: i32) {
        create(handle, ordinal)
    }
    fn cuCtxDestroy @ 2000 | cuCtxDestroy_v2 @ 4000 (handle: usize) { of_role(handle, Role::Created)?.destroy() }
    fn cuCtxAttach @ 2000 (handle: Pointer<usize>, _flags: u32) {
        let context = current()?;
        handle.fill(|| context.retain().map(|()| context.handle))
    }
    fn cuCtxDetach @ 2000 (handle: usize) {
        let context = CONTEXTS.get(handle)?;
        if current()?.handle != handle {
            return Err(Error::InvalidContext);
        }
        if context.release()? && context.role == Role::Created { context.destroy() } else { Ok(()) }
    }

    fn cuCtxGetCurrent @ 4000 (handle: Pointer<usize>) {
        driver().and_then(|_| handle.put(context::top().map_or(0, |context| context.handle)))
    }
    fn cuCtxSetCurrent @ 4000 (handle: usize) {
        driver()?;
        let next = (handle != 0).then(|| CONTEXTS.get(handle)).transpose()?;
        context::pop();
        next.map_or(Ok(()), context::push)
    }
    fn cuCtxPushCurrent @ 2000 | cuCtxPushCurrent_v2 @ 4000 (handle: usize) { context::push(CONTEXTS.get(handle)?) }
    fn cuCtxPopCurrent @ 2000 | cuCtxPopCurrent_v2 @ 4000 (handle: Pointer<usize>) {
        driver()?;
        context::pop().map(|context| handle.offer(context.handle)).ok_or(Error::InvalidContext)
    }

    fn cuCtxGetDevice @ 2000 (ordinal: Pointer<i32>) { ordinal.put(current()?.device.ordinal) }
    fn cuCtxGetDevice_v2 @ 13000 (ordinal: Pointer<i32>, handle: usize) {
        ordinal.put(given_or_current(handle)?.device.ordinal)
    }
    fn cuCtxSynchronize @ 2000 () { synchronise(current()?) }
    fn cuCtxSynchronize_v2 @ 13000 (handle: usize) { synchronise(given_or_current(handle)?) }
    fn cuCtxGetId @ 12000 (handle: usize, id: Pointer<usize>) { id.put(given_or_current(handle)?.handle) }
    fn cuCtxGetApiVersion @ 3020 (handle: usize, version: Pointer<u32>) { given_or_current(handle).and_then(|_| version.put(3020)) }
    fn cuCtxGetFlags @ 7000 | cuCtxGetCacheConfig @ 3020 (value: Pointer<u32>) { current().and_then(|_| value.put(0)) }
    fn cuCtxGetLimit @ 3010 (value: Pointer<usize>, _limit: u32) { current().and_then(|_| value.put(1024)) }
    fn cuCtxSetLimit @ 3010 | cuCtxSetFlags @ 12010 | cuCtxSetCacheConfig @ 3020 () { current().map(drop) }
    fn cuCtxGetStreamPriorityRange @ 5050 (least: Pointer<i32>, greatest: Pointer<i32>) {
        current()?;
        least.offer(0);
        greatest.offer(-5);
        Ok(())
    }
    fn cuCtxEnablePeerAccess @ 4000 | cuCtxDisablePeerAccess @ 4000 (peer: usize) {
        current().and(CONTEXTS.get(peer)).map(drop)
    }

    fn cuDevicePrimaryCtxRetain @ 7000 (handle: Pointer<usize>, ordinal: i32) {
        let context = primary(ordinal)?;
        handle.fill(|| context.retain().map(|()| context.handle))
    }
    fn cuDevicePrimaryCtxRelease @ 7000 | cuDevicePrimaryCtxRelease_v2 @ 11000 (ordinal: i32) {
        primary(ordinal)?.release().map(drop)
    }
    fn cuDevicePrimaryCtxReset @ 7000 | cuDevicePrimaryCtxReset_v2 @ 11000 (ordinal: i32) {
        primary(ordinal).map(Context::reset)
    }
    fn cuDevicePrimaryCtxGetState @ 7000 (ordinal: i32, flags: Pointer<u32>, active: Pointer<i32>) {
        active.put(primary(ordinal)?.is_active().into()).and(flags.put(0))
    }
    fn cuDevicePrimaryCtxSetFlags @ 7000 | cuDevicePrimaryCtxSetFlags_v2 @ 11000 (ordinal: i32) { device(ordinal).map(drop) }

    // Multiprocessors are not simulated, so every description of them is alike.
    fn cuDeviceGetDevResource @ 12040 (ordinal: i32, resource: Pointer<u32>, kind: u32) {
        device(ordinal).and(require(kind == SM_RESOURCE)).and_then(|()| resource.put(kind))
    }
    fn cuDevResourceGenerateDesc @ 12040 (description: Pointer<usize>, resources: Pointer<u32>, count: u32) {
        driver().and(require(count > 0)).and_then(|()| description.put(resources.get()? as usize))
    }
    fn cuGreenCtxCreate @ 12040 (handle: Pointer<usize>, _description: usize, ordinal: i32, _flags: u32) {
        handle.fill(|| Ok(context::create(ordinal, Role::Green)?.handle))
    }
    fn cuCtxFromGreenCtx @ 12040 (handle: Pointer<usize>, green: usize) { handle.put(of_role(green, Role::Green)?.handle) }
    fn cuGreenCtxDestroy @ 12040 (green: usize) {
        let context = of_role(green, Role::Green)?;
        context.destroy().and_then(|()| context.owner()?.release().map(drop))
    }
}
