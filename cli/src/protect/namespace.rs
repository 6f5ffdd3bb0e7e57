//! Gives this process mounts of its own: overlays where it may write, and everything else read-only.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::{Access, Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{getegid, geteuid};

use super::overlays::Overlay;

/// `volatile` skips every sync, which nothing that is thrown away needs.
const OPTIONS: &str = "index=off,volatile";

/// Gives the folders that can be written afterwards. Writes to those in `shared` reach the real folder.
pub fn enter(overlays: &[Overlay], shared: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let here = env::current_dir();
    let is_privileged = unshare(libc::CLONE_NEWNS).is_ok();
    if !is_privileged {
        enter_user_namespace()?;
    }
    // Nothing mounted here may show outside, but an automounter's mounts must still arrive.
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;

    // All are opened first, since an overlay may come to hide them.
    let real_folders = shared.iter().map(|folder| open(folder)).collect::<io::Result<Vec<_>>>()?;
    let open_layers = |overlay: &Overlay| Ok([open(&overlay.lower)?, open(&overlay.upper)?, open(&overlay.work)?]);
    let opened: Vec<io::Result<_>> = overlays.iter().map(open_layers).collect();
    let mut writable = Vec::new();
    for (overlay, layers) in overlays.iter().zip(opened) {
        // A folder that the user cannot enter needs no overlay.
        let is_reachable = rustix::fs::access(&overlay.lower, Access::EXEC_OK).is_ok();
        match layers.and_then(|layers| mount_overlay(&overlay.lower, &layers, is_privileged)) {
            Ok(()) => writable.push(overlay.lower.clone()),
            Err(error) if is_reachable => return Err(error),
            Err(_) => {}
        }
    }
    for (folder, real) in shared.iter().zip(&real_folders) {
        mount::mount_bind(name_of(real), folder)?;
        writable.push(folder.clone());
    }

    set_read_only("/".as_ref(), true)?;
    writable.iter().try_for_each(|folder| set_read_only(folder, false))?;
    // Threads are named through it.
    let _ = set_read_only("/proc".as_ref(), false);
    // The working folder is still the real one, now read-only. It stays so if it cannot be reached by name.
    let _ = here.and_then(env::set_current_dir);
    Ok(writable)
}

/// The process keeps its user and group, and loses the rights that it has here when it starts the program.
fn enter_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: these flags leave memory and descriptors as they are.
    if unsafe { libc::unshare(flags) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn mount_overlay(target: &Path, layers: &[OwnedFd; 3], is_privileged: bool) -> io::Result<()> {
    let [lower, upper, work] = layers.each_ref().map(name_of);
    let mount_with = |more: &str| {
        let options = CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},{OPTIONS},{more}"))?;
        Ok(mount::mount("overlay", target, "overlay", MountFlags::empty(), &*options)?)
    };
    // Only the machine's own root may use the first, with which an existing folder can be renamed.
    if is_privileged && geteuid().is_root() && is_first_user_namespace() {
        mount_with("redirect_dir=on")
    } else {
        mount_with("userxattr")
    }
}

fn is_first_user_namespace() -> bool {
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
}

pub fn open(folder: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// It has no comma or colon, which would end an option.
pub fn name_of(folder: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

/// Setting it reaches every mount beneath `mount`, and clearing it only that one.
fn set_read_only(mount: &Path, read_only: bool) -> io::Result<()> {
    let (attr_set, attr_clr, flags) =
        if read_only { (libc::MOUNT_ATTR_RDONLY, 0, libc::AT_RECURSIVE) } else { (0, libc::MOUNT_ATTR_RDONLY, 0) };
    let change = libc::mount_attr { attr_set, attr_clr, propagation: 0, userns_fd: 0 };
    let path = CString::new(mount.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string, and the size is that of the structure.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &change, size_of_val(&change))
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
