//! The descriptors that gpualloc was started with. They are the program's: a pipe's other end must see it close them.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};

pub struct Inherited(Vec<RawFd>);

impl Inherited {
    /// Those above stderr. Call it before anything else opens a file.
    pub fn list() -> Self {
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        // SAFETY: it only asks. The listing's own descriptor is left out, since it closes on exec.
        Self(numbers.filter(|&number| number > 2 && unsafe { libc::fcntl(number, libc::F_GETFD) } == 0).collect())
    }

    pub fn close(self) {
        for number in self.0 {
            // SAFETY: nothing in this process owns it.
            unsafe { libc::close(number) };
        }
    }
}

/// Points stdin and stdout at `/dev/null`. Stderr stays, for the summary.
pub fn release_input_and_output() {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for number in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
        // SAFETY: both stay open, and an output that leads to one of them has a copy of its own.
        unsafe { libc::dup2(null.as_raw_fd(), number) };
    }
}
