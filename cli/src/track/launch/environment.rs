//! The variables that bring the tracker into a program.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use gpualloc_stats::job::{NO_CATEGORIES_VARIABLE, NO_KEEPERS_VARIABLE, NO_STACKS_VARIABLE};

use crate::embedded::Unpacked;
use crate::system::simulation::Simulation;
use crate::track::job::{Description, Folder, TRACKER_LIBRARY};
use crate::{embedded, embedded_library};

/// Lets the Python package ask this same gpualloc.
const BINARY_VARIABLE: &str = "GPUALLOC_BIN";

/// How much the tracker records. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Recording {
    Counts,
    Sites,
    Categories,
    Keepers,
}

pub struct Tracking {
    pub folder: Arc<Folder>,
    library: PathBuf,
    unpacked: Option<Unpacked>,
    recording: Recording,
}

impl Tracking {
    pub fn prepare(description: &Description, recording: Recording) -> Result<Self> {
        let library = embedded_library!("gpualloc_interpose");
        let place = |folder: &Path| embedded::place(&folder.join(TRACKER_LIBRARY), library.bytes);
        let path = embedded::unpack(&format!("tracker-{}", library.hash), place)?.join(TRACKER_LIBRARY);
        let unpacked = Some(Unpacked::open(path.clone(), library.bytes)?);
        Ok(Self { folder: Arc::new(Folder::create(description)?), library: path, unpacked, recording })
    }

    /// For whoever keeps the library in place while the program runs.
    pub fn take_library(&mut self) -> Option<Unpacked> {
        self.unpacked.take()
    }

    fn add_to(&self, command: &mut Command) {
        command.envs([self.folder.variable()]).envs(env::current_exe().map(|path| (BINARY_VARIABLE, path)));
        let unwanted = [
            (NO_STACKS_VARIABLE, self.recording < Recording::Sites),
            (NO_CATEGORIES_VARIABLE, self.recording < Recording::Categories),
            (NO_KEEPERS_VARIABLE, self.recording < Recording::Keepers),
        ];
        for (name, is_unwanted) in unwanted.map(|(name, is_unwanted)| (OsStr::from_bytes(name.to_bytes()), is_unwanted))
        {
            // An outer job that wants them still gets them.
            if !is_unwanted {
                command.env_remove(name);
            } else if !self.folder.is_nested() {
                command.env(name, "1");
            }
        }
        // The library gives AddressSanitizer this option too, but a program's own default options would hide that.
        let mut options = OsString::from("verify_asan_link_order=0");
        match env::var_os("ASAN_OPTIONS") {
            Some(given) if given.as_bytes().starts_with(options.as_bytes()) => options = given,
            Some(given) => options.extend([OsStr::new(":"), &given]),
            None => {}
        }
        command.env("ASAN_OPTIONS", options);
    }
}

impl Drop for Tracking {
    fn drop(&mut self) {
        self.folder.remove();
    }
}

pub fn command(words: &[OsString], tracking: Option<&Tracking>, simulation: Option<&Simulation>) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(simulation.into_iter().flat_map(|one| one.environment.clone()));
    tracking.inspect(|tracking| tracking.add_to(&mut command));
    let tracker = tracking.map(|tracking| tracking.library.clone());
    let added: Vec<PathBuf> = tracker.into_iter().chain(simulation.map(|one| one.preload.clone())).collect();
    if !added.is_empty() {
        command.env("LD_PRELOAD", preloads(&env::var_os("LD_PRELOAD").unwrap_or_default(), &added));
    }
    command
}

/// The user's own stay first, since some need to be. Those of an outer run give way, so that each is there once.
fn preloads(inherited: &OsStr, added: &[PathBuf]) -> OsString {
    let inherited =
        inherited.as_bytes().split(|byte| b": ".contains(byte)).map(|path| Path::new(OsStr::from_bytes(path)));
    let kept = inherited
        .filter(|path| path.file_name().is_some() && added.iter().all(|new| new.file_name() != path.file_name()));
    kept.chain(added.iter().map(PathBuf::as_path)).map(Path::as_os_str).collect::<Vec<_>>().join(OsStr::new(":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tracker_is_preloaded_once_after_the_users_own() {
        let added = [Path::new("/new").join(TRACKER_LIBRARY)];
        let preloads = preloads(format!(":/old/{TRACKER_LIBRARY} libasan.so.8:/a/b.so").as_ref(), &added);
        assert_eq!(preloads, *format!("libasan.so.8:/a/b.so:/new/{TRACKER_LIBRARY}"));
    }
}
