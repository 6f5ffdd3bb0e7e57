//! What `/proc` says about other people's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

/// The kernel's fixed number for the PID namespace that it starts in.
const HOST_NAMESPACE: u64 = 0xefff_fffc;
/// Ends a walk that PIDs being reused have turned into a circle.
const DEEPEST_TREE: usize = 64;

/// PIDs mean the same only to processes that agree on this.
pub fn namespace() -> Option<u64> {
    Some(fs::metadata("/proc/self/ns/pid").ok()?.ino())
}

pub fn in_container() -> bool {
    namespace() != Some(HOST_NAMESPACE)
}

pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    std::iter::successors(Some(pid), |&pid| Status::of(pid).map(|status| status.ppid))
        .take(DEEPEST_TREE)
        .any(|pid| pid == ancestor)
}

pub struct Status {
    pub name: String,
    pub ppid: u32,
    pub uid: u32,
    pub stopped: bool,
}

impl Status {
    /// None for a process that has ended or is hidden.
    pub fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        // The kernel escapes line breaks in the name, so it cannot pose as another field.
        let text = String::from_utf8_lossy(&bytes);
        let field = |key| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"));
        let number = |key| field(key)?.split('\t').next()?.parse().ok();
        // A thread's number opens a folder too.
        (number("Tgid")? == pid).then_some(())?;
        let stopped = field("State")?.starts_with(['T', 't']);
        Some(Self { name: field("Name")?.to_owned(), ppid: number("PPid")?, uid: number("Uid")?, stopped })
    }
}

/// The words of its command line, as `ps` shows them.
pub fn command(pid: u32) -> Option<Vec<String>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_end_matches('\0');
    (!text.is_empty()).then(|| text.split('\0').map(str::to_owned).collect())
}

/// Whether it has loaded a part of NVIDIA's driver. Only its own user and root can tell.
pub fn has_driver(pid: u32) -> Option<bool> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let maps = String::from_utf8_lossy(&maps);
    Some(maps.contains("/libcuda") || maps.contains("/dev/nvidia"))
}

/// What may be shown of a command to everyone: the program's name, without its folder or arguments.
pub fn program_name(first_word: &str) -> String {
    // A process that sets its own title puts its arguments into the first word.
    let program = first_word.split(" -").next().unwrap_or_default();
    program.rsplit('/').next().unwrap_or_default().chars().take(64).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::parent_id;
    use std::process;

    use super::*;

    #[test]
    fn a_process_descends_from_its_parent_and_not_the_other_way() {
        assert!(descends_from(process::id(), parent_id()));
        assert!(!descends_from(parent_id(), process::id()));
    }

    #[test]
    fn a_programs_name_has_no_folder_and_no_arguments() {
        assert_eq!(program_name("/home/a/env/bin/python"), "python");
        assert_eq!(program_name("server --token a/b"), "server");
    }
}
