//! What `/proc` says about other people's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use procfs::process::Process;
use rustix::process::Pid;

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

/// Its kernel gives a fixed date for its build, whichever version of Linux it claims to be.
pub fn in_gvisor() -> bool {
    fs::read_to_string("/proc/version").is_ok_and(|version| version.contains("Sun Jan 10 15:06:54 PST 2016"))
}

/// The process itself, then its parent, and so on.
pub fn ancestry(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |&pid| Status::of(pid).map(|status| status.ppid)).take(DEEPEST_TREE)
}

pub fn descends_from(pid: u32, ancestor: u32) -> bool {
    ancestry(pid).any(|pid| pid == ancestor)
}

/// Those that this process's first thread has started or adopted.
pub fn own_children() -> Vec<u32> {
    let own = std::process::id();
    if let Ok(listed) = Process::myself().and_then(|process| process.task_main_thread()?.children()) {
        return listed;
    }
    // Not every kernel is built with that file.
    all().filter(|&pid| Status::of(pid).is_some_and(|status| status.ppid == own)).collect()
}

/// All that descend from this process, the oldest first.
pub fn own_descendants() -> Vec<u32> {
    let own = std::process::id();
    all().filter(|&pid| pid != own && descends_from(pid, own)).collect()
}

fn all() -> impl Iterator<Item = u32> {
    procfs::process::all_processes().into_iter().flatten().flatten().map(|process| process.pid as u32)
}

/// Whether it has a handler for this signal.
pub fn catches(pid: u32, signal: i32) -> bool {
    let status = Process::new(pid as i32).and_then(|process| process.status());
    status.is_ok_and(|status| status.sigcgt >> (signal - 1) & 1 == 1)
}

pub struct Status {
    pub name: String,
    pub ppid: u32,
    pub uid: u32,
    pub stopped: bool,
    /// It has ended, and its parent has yet to wait for it.
    pub zombie: bool,
}

impl Status {
    /// None for a process that has ended or is hidden.
    pub fn of(pid: u32) -> Option<Self> {
        let process = Process::new(pid.try_into().ok()?).ok()?;
        // A thread's number opens a folder too, and its exit signal is -1.
        let stat = process.stat().ok().filter(|stat| stat.exit_signal != Some(-1))?;
        let (stopped, zombie) = (matches!(stat.state, 'T' | 't'), matches!(stat.state, 'Z' | 'X'));
        Some(Self { name: stat.comm, ppid: stat.ppid as u32, uid: process.uid().ok()?, stopped, zombie })
    }
}

/// The words of its command line, as `ps` shows them. procfs would refuse a command that is not UTF-8.
pub fn command(pid: u32) -> Option<Vec<String>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_end_matches('\0');
    (!text.is_empty()).then(|| text.split('\0').map(str::to_owned).collect())
}

/// The text that lists its mappings. Only its own user and root can read it, and it is empty once it is exiting.
pub fn mappings(pid: u32) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/maps")).ok()?).into_owned())
}

/// Whether these [`mappings`] have a part of NVIDIA's driver.
pub fn shows_driver(mappings: &str) -> bool {
    mappings.contains("/libcuda") || mappings.contains("/dev/nvidia")
}

/// Whether it has loaded a part of NVIDIA's driver. Only its own user and root can tell.
pub fn has_driver(pid: u32) -> Option<bool> {
    mappings(pid).as_deref().map(shows_driver)
}

/// What may be shown of a command to everyone: the program's name, without its folder or arguments.
pub fn program_name(first_word: &str) -> String {
    // A process that sets its own title puts its arguments into the first word.
    let program = first_word.split(" -").next().unwrap_or_default();
    program.rsplit('/').next().unwrap_or_default().chars().take(64).collect()
}

/// None if the process is gone, or its group's leader is outside this PID namespace. The kernel gives 0 for such a
/// group, which rustix's `getpgid` does not expect.
pub fn group(pid: Pid) -> Option<Pid> {
    // SAFETY: it has no precondition.
    Pid::from_raw(unsafe { libc::getpgid(pid.as_raw_nonzero().get()) }.max(0))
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
