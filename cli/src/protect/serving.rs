//! The threads that a protected program needs for as long as it runs.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::files::{FileCalls, SavedLayer};
use super::hub::Gateway;
use super::network::{self, ClosedNetwork};
use super::rewind::{Snapshot, Tree};
use super::supervisor::{Call, Handover, Reply};

/// What waits for the program to start, since a process with threads could not safely start it.
#[derive(Default)]
pub struct Pending {
    pub(super) handover: Option<Handover>,
    pub(super) files: Option<FileCalls>,
    /// The folder of a `TMPDIR` that has been moved.
    pub(super) temporary: PathBuf,
    pub(super) network: Option<ClosedNetwork>,
    pub(super) gateway: Option<Gateway>,
}

/// Drop it when the program has ended. From then on, a process that has outlived it changes nothing in the layer.
pub struct Serving {
    files: Arc<Mutex<Option<FileCalls>>>,
    temporary: PathBuf,
}

/// What a program had written when it was paused.
pub struct SavedFiles {
    /// None if its writes are real.
    layer: Option<SavedLayer>,
    temporary: Snapshot,
}

impl Pending {
    pub fn serve(self) -> Result<Serving> {
        let Self { handover, files, temporary, network, gateway } = self;
        let serving = Serving { files: Arc::new(Mutex::new(files)), temporary };
        let files = serving.files.clone();
        let answer = move |call: &Call| match &network {
            Some(network) if network::TRAPS.iter().any(|&(number, _)| number == call.number) => network.answer(call),
            _ => match &mut *files.lock().unwrap_or_else(PoisonError::into_inner) {
                Some(files) => files.answer(call),
                None => Ok(Reply::Proceed),
            },
        };
        handover
            .map_or(Ok(()), |handover| handover.serve(answer))
            .context("cannot serve the program's system calls")?;
        gateway.map_or(Ok(()), Gateway::serve).context("cannot serve the program's reads from the Hub")?;
        Ok(serving)
    }
}

impl Serving {
    fn files(&self) -> MutexGuard<'_, Option<FileCalls>> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn temporary(&self) -> Tree<'_> {
        Tree { root: &self.temporary, is_lasting: &|_| false }
    }

    /// None if they could not be brought back.
    pub fn save_files(&self) -> Option<SavedFiles> {
        let layer = self.files().as_mut().map_or(Some(None), |files| files.save().map(Some))?;
        Some(SavedFiles { layer, temporary: self.temporary().snapshot()? })
    }

    /// Gives whether the paused process `pid`, which must be all that is left, sees its files as they were.
    pub fn rewind_files(&self, pid: u32, to: &SavedFiles) -> bool {
        self.files().as_mut().zip(to.layer.as_ref()).is_none_or(|(files, layer)| files.rewind(pid, layer))
            && self.temporary().rewind(&to.temporary)
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.files().take().iter_mut().for_each(FileCalls::finish);
    }
}
