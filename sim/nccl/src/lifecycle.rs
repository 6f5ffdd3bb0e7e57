//! Making, splitting and ending communicators.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::process;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use crate::communicator::Communicator;
use crate::device;
use crate::errors::{Error, Outcome, Pointer};
use crate::exchange::{self, Work};

/// Newer than any that a framework needs.
const VERSION: i32 = 23200;
const NO_COLOUR: i32 = -1;

thread_local! {
    /// The rank and the size that a mirrored rank's next split gives it, which only its peers' colours would tell.
    static NEXT_SPLIT: Cell<Option<(i32, i32)>> = const { Cell::new(None) };
}

/// `ncclComm_t`.
pub type Handle = Option<&'static Communicator>;

/// `ncclUniqueId`, of which the first word is used.
#[repr(C)]
struct UniqueId([u64; 16]);

pub fn open(handle: Handle) -> Outcome<&'static Communicator> {
    handle.ok_or(Error::InvalidArgument)
}

fn new_id() -> u64 {
    RandomState::new().hash_one((process::id(), SystemTime::now()))
}

fn join(handle: &Pointer<Handle>, id: u64, rank: i32, ranks: i32, ordinal: i32) -> Outcome {
    handle.check()?;
    let communicator = Communicator::new(id, rank, ranks, ordinal)?;
    handle.put(Some(communicator))?;
    exchange::submit(Work::Join(communicator))
}

/// The rank and the size among those of this colour, which are ordered by key and then by their old rank.
fn place_in_split(parent: &Communicator, colour: i32, key: i32) -> Outcome<(i32, i32)> {
    if parent.is_mirrored {
        return if colour == NO_COLOUR { Ok((0, 0)) } else { NEXT_SPLIT.get().ok_or(Error::NotSimulated) };
    }
    parent.tell_all(&[colour, key])?;
    let all = parent.hear_all::<2>()?.into_iter().enumerate();
    let members: Vec<_> =
        all.filter(|(_, [theirs, _])| *theirs == colour).map(|(rank, [_, key])| (key, rank)).collect();
    Ok((members.iter().filter(|&&member| member < (key, parent.rank)).count() as i32, members.len() as i32))
}

export! {
    fn ncclGetVersion(version: Pointer<i32>) { version.put(VERSION) }
    fn ncclGetUniqueId(id: Pointer<UniqueId>) { id.put(UniqueId([new_id(); 16])) }

    fn ncclCommInitRank | ncclCommInitRankConfig(handle: Pointer<Handle>, ranks: i32, id: UniqueId, rank: i32) {
        join(&handle, id.0[0], rank, ranks, device::current())
    }
    fn ncclCommInitRankScalable(handle: Pointer<Handle>, ranks: i32, rank: i32, _count: i32, ids: Pointer<UniqueId>) {
        join(&handle, ids.get()?.0[0], rank, ranks, device::current())
    }
    fn ncclCommInitAll(handles: Pointer<Handle>, ranks: i32, ordinals: Pointer<i32>) {
        let id = new_id();
        exchange::begin_group();
        let joined = (0..ranks).try_for_each(|rank| {
            let ordinal = ordinals.field(rank as usize * size_of::<i32>()).get().unwrap_or(rank);
            join(&handles.field(rank as usize * size_of::<Handle>()), id, rank, ranks, ordinal)
        });
        // Those that did join would wait for ever for one that could not.
        if joined.is_ok() { exchange::end_group() } else { exchange::abandon_group().and(joined) }
    }
    fn ncclCommSplit(parent: Handle, colour: i32, key: i32, handle: Pointer<Handle>) {
        let parent = open(parent)?;
        let (rank, ranks) = place_in_split(parent, colour, key)?;
        let lineage = (parent.id, parent.splits.fetch_add(1, Relaxed), colour);
        let id = BuildHasherDefault::<DefaultHasher>::default().hash_one(lineage);
        if colour == NO_COLOUR { handle.put(None) } else { join(&handle, id, rank, ranks, parent.ordinal) }
    }
    fn gpualloc_sim_next_split(rank: i32, ranks: i32) {
        NEXT_SPLIT.set(Some((rank, ranks)));
        Ok(())
    }
    fn ncclCommDestroy | ncclCommAbort(handle: Handle) {
        handle.inspect(|communicator| communicator.close());
        Ok(())
    }

    fn ncclCommCount(handle: Handle, ranks: Pointer<i32>) { ranks.put(open(handle)?.ranks as i32) }
    fn ncclCommUserRank(handle: Handle, rank: Pointer<i32>) { rank.put(open(handle)?.rank as i32) }
    fn ncclCommCuDevice(handle: Handle, ordinal: Pointer<i32>) { ordinal.put(open(handle)?.ordinal) }
    fn ncclCommGetAsyncError(_handle: Handle, code: Pointer<u32>) { code.put(0) }
    fn ncclCommRegister | ncclCommWindowRegister(_handle: Handle, address: u64, _bytes: usize, token: Pointer<u64>) {
        token.put(address)
    }
    fn ncclCommFinalize | ncclCommDeregister | ncclCommWindowDeregister() { Ok(()) }

    fn ncclMemAlloc(address: Pointer<u64>, bytes: u64) { address.fill(|| device::allocate(device::current(), bytes)) }
    fn ncclMemFree(address: u64) {
        device::free(device::current(), address);
        Ok(())
    }

    // Frameworks import these, and run without them.
    fn ncclCommGetUniqueId | ncclCommGrow | ncclCommShrink | ncclCommRevoke | ncclCommSuspend | ncclCommResume
        | ncclCommMemStats | ncclDevCommCreate | ncclDevCommDestroy | ncclGetLsaMultimemDevicePointer
        | ncclGetMultimemDeviceLeInfo | ncclGetPeerDeviceLeInfo | ncclGetPeerDevicePointer | ncclSignal | ncclPutSignal
        | ncclWaitSignal | ncclSetEncryption | ncclWinGetUserPtr() { Err(Error::NotSimulated) }
}
