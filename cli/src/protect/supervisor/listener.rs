//! Receives the program's stopped system calls, and answers them.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::sync::Arc;
use std::{fs, mem, thread};

use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer};
use rustix::net::{SendAncillaryMessage, SendFlags};

use super::{Call, Filter, Reply, Trap};

/// The program and gpualloc then take turns on one processor, which saves most of a call's time (Linux 6.6).
const SYNC_WAKE_UP: usize = 1;

/// It is not where the kernel lacks it, as gVisor does, nor inside another program that has such a filter.
pub fn is_supported() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let may_read_children = match scope.trim() {
        "2" => rustix::process::geteuid().is_root(),
        scope => scope != "3",
    };
    let own = Call { thread: process::id(), number: 0, arguments: [0; 6] };
    // A filter cannot be taken off again, so a thread of its own tries it.
    let probe = thread::Builder::new().spawn(|| Filter::new([]).install().is_ok());
    let can_filter = probe.is_ok_and(|probe| probe.join().unwrap_or(false));
    can_filter && may_read_children && own.read(&raw const own as u64, 1).is_ok()
}

/// The way by which a child that has installed the filter gives its listener to gpualloc.
pub struct Handover(UnixDatagram);

impl Handover {
    /// No program sends with these together.
    const FLAGS: SendFlags = SendFlags::CONFIRM.union(SendFlags::DONTROUTE).union(SendFlags::EOR);
    /// The trap for `sendmsg`. It lets the handover through, which nobody could answer yet.
    pub const OTHER_MESSAGES: Trap = Trap::Unless { argument: 2, value: Self::FLAGS.bits() };

    /// What `command` does between this and its `exec` must make no call that the filter stops.
    pub fn arrange(command: &mut Command, filter: Filter) -> io::Result<Self> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let install = move || {
            let listener = filter.install()?;
            let descriptors = [listener.as_fd()];
            let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut message = SendAncillaryBuffer::new(&mut room);
            message.push(SendAncillaryMessage::ScmRights(&descriptors));
            net::sendmsg(&theirs, &[IoSlice::new(&[0])], &mut message, Self::FLAGS)?;
            Ok(())
        };
        // SAFETY: it makes only system calls.
        unsafe { command.pre_exec(install) };
        Ok(Self(ours))
    }

    /// Once the command has started: answers its calls on a new thread, until its last process has ended.
    pub fn serve(self, mut answer: impl FnMut(&Call) -> io::Result<Reply> + Send + 'static) -> io::Result<()> {
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut message = RecvAncillaryBuffer::new(&mut room);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut message, flags)?;
        let Some(RecvAncillaryMessage::ScmRights(mut received)) = message.drain().next() else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let listener = Arc::new(Listener(received.next().ok_or(io::ErrorKind::InvalidData)?));
        // SAFETY: this request takes a number.
        unsafe { libc::ioctl(listener.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        let serve = move || {
            while let Some((id, call)) = listener.receive() {
                listener.reply(id, answer(&call));
            }
        };
        thread::Builder::new().spawn(serve).map(drop)
    }
}

struct Listener(OwnedFd);

impl Listener {
    fn receive(&self) -> Option<(u64, Call)> {
        loop {
            // SAFETY: it is plain data, and the kernel wants it zeroed.
            let mut stopped: libc::seccomp_notif = unsafe { mem::zeroed() };
            match self.ask(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut stopped) {
                Ok(_) => {
                    let call =
                        Call { thread: stopped.pid, number: stopped.data.nr.into(), arguments: stopped.data.args };
                    return Some((stopped.id, call));
                }
                // A signal has interrupted the caller, or this thread.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) && self.has_users() => {}
                Err(_) => return None,
            }
        }
    }

    fn has_users(&self) -> bool {
        let mut polled = [PollFd::new(&self.0, PollFlags::IN)];
        let _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        !polled[0].revents().contains(PollFlags::HUP)
    }

    fn reply(self: &Arc<Self>, id: u64, reply: io::Result<Reply>) {
        match reply {
            Ok(Reply::Proceed) => self.send(id, Ok(0), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Reply::Value(value)) => self.send(id, Ok(value), 0),
            // Opening a named pipe waits for its other end, whose own call must be answered meanwhile.
            Ok(Reply::Open { path, flags, mode }) if fs::metadata(&path).is_ok_and(|it| it.file_type().is_fifo()) => {
                let listener = self.clone();
                if let Err(error) = thread::Builder::new().spawn(move || listener.open(id, &path, flags, mode)) {
                    self.send(id, Err(error), 0);
                }
            }
            Ok(Reply::Open { path, flags, mode }) => self.open(id, &path, flags, mode),
            Err(error) => self.send(id, Err(error), 0),
        }
    }

    fn open(&self, id: u64, path: &Path, flags: c_int, mode: u32) {
        let own_flags = OFlags::from_bits_retain(flags as u32) | OFlags::CLOEXEC | OFlags::NOCTTY;
        let opened = rustix::fs::open(path, own_flags, Mode::from_bits_truncate(mode)).map_err(io::Error::from);
        let given = opened.and_then(|file| {
            let (srcfd, newfd_flags) = (file.as_raw_fd() as u32, (flags & libc::O_CLOEXEC) as u32);
            let mut gift = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
            self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift)
        });
        // The file is closed here by now. While it is open for writing, the program could not execute it.
        self.send(id, given.map(i64::from), 0);
    }

    fn send(&self, id: u64, result: io::Result<i64>, flags: u32) {
        let error = result.as_ref().err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EIO));
        let mut answer = libc::seccomp_notif_resp { id, val: result.unwrap_or(0), error, flags };
        // It fails if the caller has been killed.
        let _ = self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer);
    }

    fn ask<T>(&self, request: libc::Ioctl, data: &mut T) -> io::Result<c_int> {
        // SAFETY: each caller passes the structure that its request takes.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(data)) } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result),
        }
    }
}
