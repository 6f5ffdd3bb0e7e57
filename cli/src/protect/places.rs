//! Which folders get an overlay. `/` cannot have one, nor can any folder with a mount beneath it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use rustix::fs::Access;

use crate::system::folders::SHARED_MEMORY;

/// Programs have no need to write here, and an overlay would cut them off from the sockets of system services.
const SYSTEM: [&str; 13] =
    ["/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/snap", "/sys", "/usr", "/var"];
pub const TEMPORARY: [&str; 3] = ["/tmp", "/var/tmp", SHARED_MEMORY];
/// How the names of variables end that often name a place for output.
const VARIABLE_ENDINGS: [&str; 5] = ["HOME", "DIR", "CACHE", "SCRATCH", "WORK"];
/// Each costs a mount at every start.
const MOST_SUBFOLDERS: usize = 200;
const MOST_OTHER_MOUNTS: usize = 64;

pub fn working_folder() -> PathBuf {
    env::current_dir().unwrap_or_default()
}

/// The user's own folders that the program is likeliest to write in: where it runs, and what it is pointed at.
pub fn likely_written(command: &[OsString]) -> BTreeSet<PathBuf> {
    let after_equals = |word: &OsString| {
        word.as_bytes().splitn(2, |&byte| byte == b'=').last().map(|rest| PathBuf::from(OsStr::from_bytes(rest)))
    };
    let is_for_output = |name: &OsStr| VARIABLE_ENDINGS.iter().any(|end| name.as_bytes().ends_with(end.as_bytes()));
    let variables = env::vars_os().filter(|(name, _)| is_for_output(name)).map(|(_, value)| value.into());
    let links = entries(&working_folder()).filter(|path| path.is_symlink());
    let named = command.iter().skip(1).filter_map(after_equals).chain(variables).chain(links);
    let nearest_folder = |path: PathBuf| {
        path::absolute(path).ok()?.ancestors().find(|folder| folder.is_dir()).and_then(|at| at.canonicalize().ok())
    };
    let usable = |folder: &PathBuf| {
        folder.parent().is_some() && !is_kernels(folder) && rustix::fs::access(folder, Access::WRITE_OK).is_ok()
    };
    named
        .chain([working_folder()])
        .chain(TEMPORARY.map(PathBuf::from))
        .filter_map(nearest_folder)
        .filter(usable)
        .collect()
}

/// Folders, none within another, that hold `places` and the rest of the machine's storage.
pub fn to_overlay(places: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mounts = Mount::all(&fs::read("/proc/self/mountinfo").unwrap_or_default());
    let is_whole = |folder: &Path| !mounts.iter().any(|mount| mount.point != folder && mount.point.starts_with(folder));
    let is_system = |folder: &Path| SYSTEM.iter().any(|top| folder.starts_with(top));

    let storage = mounts.iter().filter(|mount| mount.is_storage && !is_system(&mount.point));
    let storage = storage.map(|mount| mount.point.clone()).take(MOST_OTHER_MOUNTS);
    let is_automatic = |folder: &Path| mounts.iter().any(|mount| mount.point == folder && mount.is_automatic);
    let tops = entries("/".as_ref()).filter(|top| !is_system(top) && !is_automatic(top));
    let mut chosen: BTreeSet<PathBuf> = tops.chain(storage).filter(|at| is_whole(at) && is_real_folder(at)).collect();
    let mut pending: Vec<PathBuf> = places.iter().cloned().collect();
    while let Some(folder) = pending.pop() {
        if is_whole(&folder) {
            chosen.insert(folder);
        } else {
            pending.extend(entries(&folder).filter(|path| is_real_folder(path)).take(MOST_SUBFOLDERS));
        }
    }
    let is_outermost = |folder: &&PathBuf| !folder.ancestors().skip(1).any(|outer| chosen.contains(outer));
    chosen.iter().filter(is_outermost).cloned().collect()
}

/// It holds devices or the kernel's own state, and no file of the user's.
pub fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|top| path.starts_with(top)) && !path.starts_with(SHARED_MEMORY)
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// With its links followed, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// Not a link to one.
pub fn is_real_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

#[derive(Debug, PartialEq)]
struct Mount {
    point: PathBuf,
    /// It can be written, and holds files.
    is_storage: bool,
    /// An automounter mounts what is asked for beneath it, which an overlay would prevent.
    is_automatic: bool,
}

impl Mount {
    fn all(mountinfo: &[u8]) -> Vec<Self> {
        let parse = |line: &[u8]| {
            let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
            let kind = *fields.iter().skip_while(|field| **field != b"-").nth(1)?;
            let is_automatic = kind == b"autofs";
            let is_storage = fields.get(5)?.starts_with(b"rw") && !is_automatic;
            Some(Self { point: OsString::from_vec(unescape(fields.get(4)?)).into(), is_storage, is_automatic })
        };
        mountinfo.split(|&byte| byte == b'\n').filter_map(parse).collect()
    }
}

/// The kernel writes a space, a tab, a line break or a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_are_read_with_their_escapes_and_optional_fields() {
        let text = b"36 35 98:0 / /mnt/my\\040disk rw,noatime master:1 shared:2 - ext4 /dev/sda rw\n\
                     37 35 0:5 / /net rw - autofs map rw\n38 35 7:0 / /image ro - squashfs /dev/loop0 ro\n";
        let mount = |point: &str, is_storage, is_automatic| Mount { point: point.into(), is_storage, is_automatic };
        let expected = [mount("/mnt/my disk", true, false), mount("/net", false, true), mount("/image", false, false)];
        assert_eq!(Mount::all(text), expected);
    }
}
