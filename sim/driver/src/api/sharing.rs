//! Memory that is exported to another process, or imported from one.
//!
//! An importer gets addresses and takes nothing from the card. It does not keep the exporter's memory alive.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::fs::FileExt;
use std::process;
use std::sync::Mutex;

use crate::abi::{Error, Location, Outcome, Pointer, Properties, require};
use crate::state::device::{device, driver};
use crate::state::handles::Handles;
use crate::state::heap::{self, Block, Origin};
use crate::state::pool::{self, POOLS};
use crate::state::{context, lock, mapping};

const FILE_DESCRIPTOR: u32 = 1;
const ON_HOST: u64 = u64::MAX;

static OPENED: Mutex<Vec<Opened>> = Mutex::new(Vec::new());
static EXTERNAL: Handles<()> = Handles::new(6, Error::InvalidHandle);

/// Fills the 64 bytes of `CUipcMemHandle` and of `CUmemPoolPtrExportData`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
struct Ticket {
    pid: u64,
    address: u64,
    bytes: u64,
    unused: [u64; 5],
}

struct Opened {
    ticket: Ticket,
    context: usize,
    address: u64,
    count: u32,
}

fn ticket(address: u64, from_pool: bool) -> Outcome<Ticket> {
    let (address, block) = heap::find(address)?;
    require(block.origin == Origin::Plain && (block.pool != 0) == from_pool)?;
    Ok(Ticket { pid: process::id().into(), address, bytes: block.bytes, unused: [0; 5] })
}

fn open(ticket: Ticket) -> Outcome<u64> {
    let context = context::current()?.owner()?;
    require(ticket.bytes > 0)?;
    if ticket.pid == u64::from(process::id()) {
        return Err(Error::InvalidContext);
    }
    let mut opened = lock(&OPENED);
    opened.retain(|entry| heap::find(entry.address).is_ok_and(|(_, block)| block.origin == Origin::Ipc));
    if let Some(entry) = opened.iter_mut().find(|entry| entry.ticket == ticket && entry.context == context.handle) {
        entry.count += 1;
        return Ok(entry.address);
    }
    let address = Block::new(context.device, Origin::Ipc, context.handle, ticket.bytes).place_on_device()?;
    opened.push(Opened { ticket, context: context.handle, address, count: 1 });
    Ok(address)
}

/// A file that holds the card and the size.
fn export_descriptor(properties: Properties, bytes: u64, handle_type: u32) -> Outcome<i32> {
    require(handle_type == FILE_DESCRIPTOR && properties.handle_types & FILE_DESCRIPTOR != 0)?;
    let card =
        properties.location.ordinal()?.map(device).transpose()?.map_or(ON_HOST, |device| device.card.index as u64);
    // SAFETY: the name is a C string. The call is made by number, since old C libraries have no wrapper for it.
    let descriptor = unsafe { libc::syscall(libc::SYS_memfd_create, c"gpualloc-sim".as_ptr(), 0) };
    if descriptor < 0 {
        return Err(Error::OutOfMemory);
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor as i32) };
    file.write_all_at([card.to_ne_bytes(), bytes.to_ne_bytes()].as_flattened(), 0).or(Err(Error::OutOfMemory))?;
    Ok(file.into_raw_fd())
}

fn import_descriptor(descriptor: i32, handle_type: u32) -> Outcome<(Properties, u64)> {
    require(handle_type == FILE_DESCRIPTOR && descriptor >= 0)?;
    // SAFETY: the descriptor stays the caller's, since the file is never dropped.
    let file = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
    let mut words = [[0; 8]; 2];
    file.read_exact_at(words.as_flattened_mut(), 0).or(Err(Error::InvalidValue))?;
    let [card, bytes] = words.map(u64::from_ne_bytes);
    let location = match driver()?.devices.iter().find(|device| device.card.index as u64 == card) {
        Some(device) => Location::device(device.ordinal),
        None if card == ON_HOST => Location { kind: 2, id: 0 },
        None => return Err(Error::InvalidDevice),
    };
    Ok((Properties { allocation_type: Properties::PINNED, handle_types: FILE_DESCRIPTOR, location }, bytes))
}

export! {
    fn cuIpcGetMemHandle @ 4010 (handle: Pointer<Ticket>, address: u64) { handle.put(ticket(address, false)?) }
    fn cuIpcOpenMemHandle @ 4010 | cuIpcOpenMemHandle_v2 @ 11000 (address: Pointer<u64>, handle: Ticket, flags: u32) {
        require(flags <= 1).and_then(|()| address.fill(|| open(handle)))
    }
    fn cuIpcCloseMemHandle @ 4010 (address: u64) {
        context::current()?;
        let mut opened = lock(&OPENED);
        let at = opened.iter().position(|entry| entry.address == address).ok_or(Error::InvalidValue)?;
        opened[at].count -= 1;
        if opened[at].count > 0 { Ok(()) } else { heap::free(opened.remove(at).address, |origin| origin == Origin::Ipc) }
    }

    fn cuMemExportToShareableHandle @ 10020 (descriptor: Pointer<i32>, handle: usize, handle_type: u32) {
        let physical = mapping::physical(handle)?;
        descriptor.fill(|| export_descriptor(physical.properties, physical.bytes, handle_type))
    }
    fn cuMemImportFromShareableHandle @ 10020 (handle: Pointer<usize>, descriptor: usize, handle_type: u32) {
        let (properties, bytes) = import_descriptor(descriptor as i32, handle_type)?;
        handle.fill(|| mapping::create(properties, bytes, false))
    }

    fn cuMemPoolExportToShareableHandle @ 11020 (descriptor: Pointer<i32>, handle: usize, handle_type: u32) {
        descriptor.fill(|| export_descriptor(POOLS.get(handle)?.properties, 0, handle_type))
    }
    fn cuMemPoolImportFromShareableHandle @ 11020 (handle: Pointer<usize>, descriptor: usize, handle_type: u32) {
        handle.fill(|| pool::create(import_descriptor(descriptor as i32, handle_type)?.0, true))
    }
    fn cuMemPoolExportPointer @ 11020 (data: Pointer<Ticket>, address: u64) { data.put(ticket(address, true)?) }
    fn cuMemPoolImportPointer @ 11020 (address: Pointer<u64>, handle: usize, data: Pointer<Ticket>) {
        address.fill(|| pool::import(handle, data.get()?.bytes))
    }

    fn cuImportExternalMemory @ 10000 (handle: Pointer<usize>, description: Pointer<u8>) {
        context::current().and(description.check()).and_then(|()| handle.fill(|| Ok(EXTERNAL.insert(()))))
    }
    fn cuExternalMemoryGetMappedBuffer @ 10000 (address: Pointer<u64>, handle: usize, range: Pointer<[u64; 2]>) {
        let (context, [_offset, bytes]) = (context::current()?.owner()?, range.get()?);
        EXTERNAL.get(handle).and(require(bytes > 0))?;
        address.fill(|| Block::new(context.device, Origin::Plain, context.handle, bytes).place_on_device())
    }
    fn cuDestroyExternalMemory @ 10000 (handle: usize) { EXTERNAL.remove(handle) }
}
