//! The system calls that name a file, and which argument of each means what.

use std::ops::Range;

use libc::{AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};

use crate::protect::supervisor::Trap;
use crate::system::arch::path_calls;

/// How a call names a file. The numbers are positions of arguments.
#[derive(Clone, Copy)]
pub enum Name {
    Path(usize),
    /// A folder's descriptor, and a path in the next argument.
    At(usize),
    /// A descriptor in the first argument. The call that is given does the same for a folder and a path.
    Descriptor(c_long),
}

/// Whether a link at the end of the path is followed.
#[derive(Clone, Copy)]
pub enum Follow {
    Always,
    Never,
    ByFlag { argument: usize, flag: i32, if_set: bool },
}

/// The memory that a call takes besides its path.
#[derive(Clone)]
pub enum Buffer {
    None,
    Text(usize),
    /// Two times, or null.
    Times {
        argument: usize,
        bytes: usize,
    },
    /// A file's status, in which `changed_at` are the times of its last changes.
    Status {
        argument: usize,
        bytes: usize,
        changed_at: Range<usize>,
    },
    Filled {
        argument: usize,
        bytes: usize,
    },
    /// The next argument is its size, and the result says how much was filled.
    Counted(usize),
}

#[derive(Clone)]
pub enum Action {
    Read(Follow, Buffer),
    Create(Buffer),
    Change(Follow, Buffer),
    /// On extended attributes, which the layer does without.
    Attributes {
        follow: Follow,
        writes: bool,
    },
    /// Flags and mode follow the path, except in `creat`.
    Open,
    Remove,
    Rename {
        to: Name,
    },
    Link {
        follow: Follow,
        to: Name,
    },
    ChangeFolder,
}

/// It has this number on every processor, but the `libc` crate lacks it for some.
const SYS_FCHMODAT2: c_long = 452;

/// Newer ways to do the same, which programs must be able to do without: `openat2`, the `*xattrat`, `file_*attr`.
const LEFT_OUT: [c_long; 7] = [libc::SYS_openat2, 463, 464, 465, 466, 468, 469];

pub fn traps() -> impl Iterator<Item = (c_long, Trap)> {
    let stopped = (0..=SYS_FCHMODAT2).filter(|&number| describe(number).is_some());
    let stopped = stopped.chain([libc::SYS_getcwd, libc::SYS_bind]).map(|number| (number, Trap::Always));
    stopped.chain(LEFT_OUT.map(|number| (number, Trap::Missing)))
}

pub fn describe(number: c_long) -> Option<(Name, Action)> {
    use Action::*;
    use Follow::{Always, Never};
    use Name::{At, Descriptor, Path};
    let flags_at = |argument| Follow::ByFlag { argument, flag: AT_SYMLINK_NOFOLLOW, if_set: false };
    let stat = |argument| Buffer::Status { argument, bytes: size_of::<libc::stat>(), changed_at: 88..120 };
    let statx = Buffer::Status { argument: 4, bytes: size_of::<libc::statx>(), changed_at: 96..128 };
    let times = |argument| Buffer::Times { argument, bytes: size_of::<[libc::timespec; 2]>() };
    Some(match number {
        path_calls::SYS_open | path_calls::SYS_creat => (Path(0), Open),
        libc::SYS_openat => (At(0), Open),
        path_calls::SYS_stat => (Path(0), Read(Always, stat(1))),
        path_calls::SYS_lstat => (Path(0), Read(Never, stat(1))),
        libc::SYS_fstat => (Descriptor(libc::SYS_newfstatat), Read(Never, stat(1))),
        libc::SYS_newfstatat => (At(0), Read(flags_at(3), stat(2))),
        libc::SYS_statx => (At(0), Read(flags_at(2), statx)),
        libc::SYS_statfs => (Path(0), Read(Always, Buffer::Filled { argument: 1, bytes: size_of::<libc::statfs>() })),
        path_calls::SYS_access => (Path(0), Read(Always, Buffer::None)),
        libc::SYS_faccessat => (At(0), Read(Always, Buffer::None)),
        libc::SYS_faccessat2 => (At(0), Read(flags_at(3), Buffer::None)),
        path_calls::SYS_readlink => (Path(0), Read(Never, Buffer::Counted(1))),
        libc::SYS_readlinkat => (At(0), Read(Never, Buffer::Counted(2))),
        path_calls::SYS_mkdir | path_calls::SYS_mknod => (Path(0), Create(Buffer::None)),
        libc::SYS_mkdirat | libc::SYS_mknodat => (At(0), Create(Buffer::None)),
        path_calls::SYS_symlink => (Path(1), Create(Buffer::Text(0))),
        libc::SYS_symlinkat => (At(1), Create(Buffer::Text(0))),
        libc::SYS_truncate | path_calls::SYS_chmod | path_calls::SYS_chown => (Path(0), Change(Always, Buffer::None)),
        path_calls::SYS_lchown => (Path(0), Change(Never, Buffer::None)),
        libc::SYS_fchmod => (Descriptor(libc::SYS_fchmodat), Change(Never, Buffer::None)),
        libc::SYS_fchown => (Descriptor(libc::SYS_fchownat), Change(Never, Buffer::None)),
        libc::SYS_fchmodat => (At(0), Change(Always, Buffer::None)),
        SYS_FCHMODAT2 => (At(0), Change(flags_at(3), Buffer::None)),
        libc::SYS_fchownat => (At(0), Change(flags_at(4), Buffer::None)),
        path_calls::SYS_utime => {
            (Path(0), Change(Always, Buffer::Times { argument: 1, bytes: size_of::<libc::utimbuf>() }))
        }
        path_calls::SYS_utimes => (Path(0), Change(Always, times(1))),
        path_calls::SYS_futimesat => (At(0), Change(Always, times(2))),
        libc::SYS_utimensat => (At(0), Change(flags_at(3), times(2))),
        libc::SYS_getxattr | libc::SYS_listxattr => (Path(0), Attributes { follow: Always, writes: false }),
        libc::SYS_lgetxattr | libc::SYS_llistxattr => (Path(0), Attributes { follow: Never, writes: false }),
        libc::SYS_setxattr | libc::SYS_removexattr => (Path(0), Attributes { follow: Always, writes: true }),
        libc::SYS_lsetxattr | libc::SYS_lremovexattr => (Path(0), Attributes { follow: Never, writes: true }),
        libc::SYS_fsetxattr | libc::SYS_fremovexattr => {
            (Descriptor(number), Attributes { follow: Never, writes: true })
        }
        path_calls::SYS_unlink | path_calls::SYS_rmdir => (Path(0), Remove),
        libc::SYS_unlinkat => (At(0), Remove),
        path_calls::SYS_rename => (Path(0), Rename { to: Path(1) }),
        libc::SYS_renameat | libc::SYS_renameat2 => (At(0), Rename { to: At(2) }),
        path_calls::SYS_link => (Path(0), Link { follow: Never, to: Path(1) }),
        libc::SYS_linkat => {
            (At(0), Link { follow: Follow::ByFlag { argument: 4, flag: AT_SYMLINK_FOLLOW, if_set: true }, to: At(2) })
        }
        libc::SYS_chdir => (Path(0), ChangeFolder),
        _ => return None,
    })
}
