//! All of the command that depends on the processor.

pub use processor::*;

#[cfg(target_arch = "x86_64")]
mod processor {
    pub const ELF_MACHINE: u16 = object::elf::EM_X86_64;
    /// As a seccomp filter knows it.
    pub const AUDIT_ARCH: u32 = 0xc000_003e;

    /// The system calls that name a file by its path alone.
    pub mod path_calls {
        pub use libc::{
            SYS_access, SYS_chmod, SYS_chown, SYS_creat, SYS_futimesat, SYS_lchown, SYS_link, SYS_lstat, SYS_mkdir,
            SYS_mknod, SYS_open, SYS_readlink, SYS_rename, SYS_rmdir, SYS_stat, SYS_symlink, SYS_unlink, SYS_utime,
            SYS_utimes,
        };
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    pub const ELF_MACHINE: u16 = object::elf::EM_AARCH64;
    pub const AUDIT_ARCH: u32 = 0xc000_00b7;

    /// This processor has only their successors, so they get numbers that no call has.
    #[allow(non_upper_case_globals)]
    pub mod path_calls {
        pub const SYS_open: libc::c_long = -2;
        pub const SYS_creat: libc::c_long = -3;
        pub const SYS_stat: libc::c_long = -4;
        pub const SYS_lstat: libc::c_long = -5;
        pub const SYS_access: libc::c_long = -6;
        pub const SYS_readlink: libc::c_long = -7;
        pub const SYS_mkdir: libc::c_long = -8;
        pub const SYS_mknod: libc::c_long = -9;
        pub const SYS_symlink: libc::c_long = -10;
        pub const SYS_chmod: libc::c_long = -11;
        pub const SYS_chown: libc::c_long = -12;
        pub const SYS_lchown: libc::c_long = -13;
        pub const SYS_utime: libc::c_long = -14;
        pub const SYS_utimes: libc::c_long = -15;
        pub const SYS_futimesat: libc::c_long = -16;
        pub const SYS_unlink: libc::c_long = -17;
        pub const SYS_rmdir: libc::c_long = -18;
        pub const SYS_rename: libc::c_long = -19;
        pub const SYS_link: libc::c_long = -20;
    }
}
