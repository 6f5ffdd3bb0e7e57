//! Initialisation, and the handles of devices.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use gpualloc_sim_machine::{CUDA_VERSION, Card, Faults, Ledger, Machine};

use crate::abi::{Error, Outcome, Pointer, put_text};

static MACHINE: OnceLock<Option<(Machine, Ledger)>> = OnceLock::new();
static INITIALISATIONS: AtomicU32 = AtomicU32::new(0);

/// What one call sees. Faults are read anew, so that a test can change them under a running program.
pub struct Session {
    pub machine: &'static Machine,
    pub ledger: &'static Ledger,
    pub faults: Faults,
}

impl Session {
    pub fn now() -> Outcome<Self> {
        let found = MACHINE.get().and_then(Option::as_ref).filter(|_| INITIALISATIONS.load(SeqCst) > 0);
        let (machine, ledger) = found.ok_or(Error::Uninitialized)?;
        Ok(Self { machine, ledger, faults: Faults::read() })
    }

    fn find(&self, wanted: impl Fn(Card) -> bool) -> Outcome<Card> {
        let mut all = self.machine.cards_and_instances(&self.faults).into_iter();
        let card = all.find(|&card| wanted(card)).ok_or(Error::NotFound)?;
        if self.faults.has("lost", card.index) { Err(Error::GpuIsLost) } else { Ok(card) }
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, PartialEq)]
pub struct Handle(usize);

impl Handle {
    fn of(card: Card) -> Self {
        Self(0x1000 + (card.index << 8) + (card.instance.map_or(0, |instance| instance as usize + 1) << 4))
    }

    pub fn open(self) -> Outcome<(Session, Card)> {
        let session = Session::now()?;
        let card = session.find(|card| Self::of(card) == self).map_err(not_found_is_invalid)?;
        Ok((session, card))
    }
}

fn not_found_is_invalid(error: Error) -> Error {
    if matches!(error, Error::NotFound) { Error::InvalidArgument } else { error }
}

fn initialise() -> Outcome {
    let find = || Machine::find().and_then(|machine| machine.ledger().map(|ledger| (machine, ledger)));
    MACHINE.get_or_init(find).as_ref().ok_or(Error::DriverNotLoaded)?;
    if INITIALISATIONS.fetch_add(1, SeqCst) == 0 {
        crate::cost::of_start();
    }
    Ok(())
}

fn by_index(index: u32, handle: Pointer<Handle>) -> Outcome {
    let card = Session::now()?.find(|card| card == Card::whole(index as usize)).map_err(not_found_is_invalid)?;
    handle.put(Handle::of(card))
}

export! {
    fn nvmlInit() { initialise() }
    fn nvmlInit_v2() { initialise() }
    fn nvmlInitWithFlags(_flags: u32) { initialise() }
    fn nvmlShutdown() {
        INITIALISATIONS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).map(drop).or(Err(Error::Uninitialized))
    }

    fn nvmlSystemGetDriverVersion(text: Pointer<u8>, room: u32) {
        put_text(text, room, Session::now()?.faults.text("driver-version", 0).unwrap_or(b"615.00.00"))
    }
    fn nvmlSystemGetNVMLVersion(text: Pointer<u8>, room: u32) { put_text(text, room, "13.615.00.00") }
    fn nvmlSystemGetCudaDriverVersion(version: Pointer<i32>) { version.put(CUDA_VERSION) }
    fn nvmlSystemGetCudaDriverVersion_v2(version: Pointer<i32>) { version.put(CUDA_VERSION) }

    fn nvmlDeviceGetCount(count: Pointer<u32>) { count.put(Session::now()?.machine.cards as u32) }
    fn nvmlDeviceGetCount_v2(count: Pointer<u32>) { count.put(Session::now()?.machine.cards as u32) }
    fn nvmlDeviceGetHandleByIndex(index: u32, handle: Pointer<Handle>) { by_index(index, handle) }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: Pointer<Handle>) { by_index(index, handle) }
    fn nvmlDeviceGetHandleByUUID(uuid: Pointer<u8>, handle: Pointer<Handle>) {
        let (session, uuid) = (Session::now()?, uuid.text()?);
        handle.put(Handle::of(session.find(|card| session.machine.uuid_text(card) == uuid)?))
    }
    fn nvmlDeviceGetHandleByPciBusId_v2(address: Pointer<u8>, handle: Pointer<Handle>) {
        let address = address.text()?;
        handle.put(Handle::of(Session::now()?.find(|card| card.is_at(address))?))
    }

    fn nvmlDeviceGetMigMode(device: Handle, current: Pointer<u32>, pending: Pointer<u32>) {
        let (session, card) = device.open()?;
        if card.instance.is_some() || session.faults.instances(card.index) == 0 {
            return Err(Error::NotSupported);
        }
        current.put(1).and(pending.put(1))
    }
    fn nvmlDeviceGetMaxMigDeviceCount(device: Handle, count: Pointer<u32>) {
        let (session, card) = device.open()?;
        count.put(if session.faults.instances(card.index) > 0 { 7 } else { 0 })
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: Handle, instance: u32, handle: Pointer<Handle>) {
        let (session, parent) = device.open()?;
        handle.put(Handle::of(session.find(|card| card == Card { instance: Some(instance), ..parent })?))
    }
    fn nvmlDeviceIsMigDeviceHandle(device: Handle, answer: Pointer<u32>) {
        answer.put(device.open()?.1.instance.is_some().into())
    }
    fn nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device: Handle, parent: Pointer<Handle>) {
        parent.put(Handle::of(Card::whole(device.open()?.1.index)))
    }
    fn nvmlDeviceGetGpuInstanceId(device: Handle, id: Pointer<u32>) {
        id.put(device.open()?.1.instance.ok_or(Error::NotSupported)?)
    }
    fn nvmlDeviceGetComputeInstanceId(device: Handle, id: Pointer<u32>) {
        device.open()?.1.instance.ok_or(Error::NotSupported).and_then(|_| id.put(0))
    }
}
