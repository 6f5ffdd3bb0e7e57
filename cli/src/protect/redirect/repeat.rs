//! Makes the program's system call again in this process, on another file.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::table::{Buffer, Name};
use crate::protect::supervisor::{Call, Reply};

/// `path` takes the place of what `name` gave. `changed_like` is a file whose times a status is to show instead.
pub fn repeat(call: &Call, name: Name, buffer: &Buffer, path: &Path, changed_like: Option<&Path>) -> io::Result<Reply> {
    let (result, mut bytes) = make(call, name, buffer, path)?;
    match *buffer {
        Buffer::Status { argument, ref changed_at, .. } => {
            if let Some(other) = changed_like {
                let (_, others) = make(call, name, buffer, other)?;
                bytes[changed_at.clone()].copy_from_slice(&others[changed_at.clone()]);
            }
            call.write(call.arguments[argument], bytes)?;
        }
        Buffer::Filled { argument, .. } => call.write(call.arguments[argument], bytes)?,
        Buffer::Counted(argument) => call.write(call.arguments[argument], bytes[..result as usize].to_vec())?,
        Buffer::None | Buffer::Text(_) | Buffer::Times { .. } => {}
    }
    Ok(Reply::Value(result))
}

/// Gives the call's result and its buffer.
fn make(call: &Call, name: Name, buffer: &Buffer, path: &Path) -> io::Result<(i64, Vec<u8>)> {
    let (path, mut arguments) = (CString::new(path.as_os_str().as_bytes())?, call.arguments);
    // A folder's descriptor can stay as it is, since the kernel ignores it beside an absolute path.
    let path_argument = match name {
        Name::Path(argument) => argument,
        Name::At(argument) => argument + 1,
        Name::Descriptor(_) => 0,
    };
    arguments[path_argument] = path.as_ptr() as u64;
    let (argument, mut bytes) = match *buffer {
        Buffer::None => (None, Vec::new()),
        Buffer::Text(argument) => (Some(argument), [call.text(argument)?.into_vec(), vec![0]].concat()),
        Buffer::Times { argument, .. } if arguments[argument] == 0 => (None, Vec::new()),
        Buffer::Times { argument, bytes } => (Some(argument), call.read(arguments[argument], bytes)?),
        Buffer::Status { argument, bytes, .. } | Buffer::Filled { argument, bytes } => (Some(argument), vec![0; bytes]),
        Buffer::Counted(argument) => {
            arguments[argument + 1] = call.integer(argument + 1).clamp(0, libc::PATH_MAX) as u64;
            (Some(argument), vec![0; arguments[argument + 1] as usize])
        }
    };
    if let Some(argument) = argument {
        arguments[argument] = bytes.as_mut_ptr() as u64;
    }
    let (at, no_link) = (libc::AT_FDCWD as u64, libc::AT_SYMLINK_NOFOLLOW as u64);
    let (number, [a, b, c, d, e, f]) = match (name, arguments) {
        (Name::Descriptor(libc::SYS_fchownat), [path, user, group, ..]) => {
            (libc::SYS_fchownat, [at, path, user, group, no_link, 0])
        }
        (Name::Descriptor(for_path), [path, second, ..]) => (for_path, [at, path, second, no_link, 0, 0]),
        _ => (call.number, arguments),
    };
    // SAFETY: the table names every pointer of the call, and each now leads to memory here of the size that it needs.
    match unsafe { libc::syscall(number, a, b, c, d, e, f) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok((result, bytes)),
    }
}
