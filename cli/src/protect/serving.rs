//! The threads that a protected program needs for as long as it runs.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::files::FileCalls;
use super::hub::Gateway;
use super::network::{self, ClosedNetwork};
use super::supervisor::{Call, Handover, Reply};

/// What waits for the program to start, since a process with threads could not safely start it.
#[derive(Default)]
pub struct Pending {
    pub(super) handover: Option<Handover>,
    pub(super) files: Option<FileCalls>,
    pub(super) network: Option<ClosedNetwork>,
    pub(super) gateway: Option<Gateway>,
}

/// Drop it when the program has ended. From then on, a process that has outlived it changes nothing in the layer.
pub struct Serving(Arc<Mutex<Option<FileCalls>>>);

impl Pending {
    pub fn serve(self) -> Result<Serving> {
        let Self { handover, files, network, gateway } = self;
        let serving = Serving(Arc::new(Mutex::new(files)));
        let files = serving.0.clone();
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

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take().into_iter().for_each(FileCalls::finish);
    }
}
