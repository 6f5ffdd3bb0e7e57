//! Landlock, with which a process gives up its own right to write.

use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError,
};

/// The first that covers truncation. With an earlier one, a program could still empty a file.
const VERSION: ABI = ABI::V3;

/// Files that hold nothing of the user's, and the output that the user gave the program.
const OPEN_TO_WRITES: [&str; 11] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/proc",
    "/proc/self/fd/1",
    "/proc/self/fd/2",
];

fn refusing_all_writes() -> Result<RulesetCreated, RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::from_write(VERSION))?.create()
}

pub fn are_supported() -> bool {
    refusing_all_writes().is_ok()
}

/// For this thread and all that it starts.
pub fn restrict_writes_to(folders: &[PathBuf]) -> io::Result<()> {
    let restrict = || -> Result<(), RulesetError> {
        let mut rules = refusing_all_writes()?;
        let files = OPEN_TO_WRITES.into_iter().map(Path::new).filter(|path| !is_nameless(path));
        let files = files.map(|path| (path, AccessFs::WriteFile | AccessFs::Truncate));
        for (path, access) in folders.iter().map(|path| (&**path, AccessFs::from_write(VERSION))).chain(files) {
            // One that is not there needs no rule.
            if let Ok(opened) = PathFd::new(path) {
                rules = rules.add_rule(PathBeneath::new(opened, access))?;
            }
        }
        rules.restrict_self().map(drop)
    };
    restrict().map_err(|_| io::Error::from_raw_os_error(libc::ENOTSUP))
}

/// A descriptor of a pipe, a socket or a file in memory, which Landlock neither refuses nor takes a rule for.
fn is_nameless(path: &Path) -> bool {
    fs::read_link(path).is_ok() && path.canonicalize().is_err()
}
