//! The seccomp program that chooses which system calls are stopped.

use std::io;
use std::mem::offset_of;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, seccomp_data, sock_filter};

use crate::system::arch::AUDIT_ARCH;

/// What happens to one system call. Only the low 32 bits of an argument are tested.
#[derive(Clone, Copy)]
pub enum Trap {
    Always,
    IfAnyBit {
        argument: usize,
        bits: u32,
    },
    Unless {
        argument: usize,
        value: u32,
    },
    /// It fails as on a kernel that lacks it, so that the program falls back to a call that is understood.
    Missing,
}

#[derive(Clone)]
pub struct Filter(Vec<sock_filter>);

impl Filter {
    pub fn new(traps: impl IntoIterator<Item = (c_long, Trap)>) -> Self {
        let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
        let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
        let load_argument = |index: usize| load(offset_of!(seccomp_data, args) + 8 * index);
        let end = |action| step(BPF_RET, action, 0, 0);
        let (allow, ask) = (end(libc::SECCOMP_RET_ALLOW), end(libc::SECCOMP_RET_USER_NOTIF));

        let is_native = step(BPF_JMP | BPF_JEQ, AUDIT_ARCH, 1, 0);
        let mut steps =
            vec![load(offset_of!(seccomp_data, arch)), is_native, allow, load(offset_of!(seccomp_data, nr))];
        for (number, trap) in traps {
            let body = match trap {
                Trap::Always => vec![ask],
                Trap::IfAnyBit { argument, bits } => {
                    vec![load_argument(argument), step(BPF_JMP | BPF_JSET, bits, 0, 1), ask, allow]
                }
                Trap::Unless { argument, value } => {
                    vec![load_argument(argument), step(BPF_JMP | BPF_JEQ, value, 1, 0), ask, allow]
                }
                Trap::Missing => vec![end(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32)],
            };
            steps.push(step(BPF_JMP | BPF_JEQ, number as u32, 0, body.len() as u8));
            steps.extend(body);
        }
        steps.push(allow);
        Self(steps)
    }

    /// For this thread and all that it starts. The stopped calls arrive on the descriptor.
    pub(super) fn install(&self) -> io::Result<OwnedFd> {
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        let install_with = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
            // SAFETY: the kernel only reads the program.
            match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) } {
                -1 => Err(io::Error::last_os_error()),
                // SAFETY: the descriptor is new.
                listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
            }
        };
        rustix::thread::set_no_new_privs(true)?;
        // With this flag, from Linux 5.19, a signal cannot interrupt a call that gpualloc has begun to serve.
        install_with(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install_with(0))
    }
}
