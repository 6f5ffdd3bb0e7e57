//! Lets other commands ask a `gpualloc run` for its report, since only it knows the processes that have ended.

use std::io::{Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Result, ensure};
use gpualloc_report::Report;

use super::folder::SOCKET;
use super::{Detail, Folder};
use crate::system::pids;

const MOST_REPORT_BYTES: u64 = 1 << 30;
/// A stopped run still takes connections, so it answers with one byte before it starts to work.
const GREETING_TIME: Duration = Duration::from_millis(500);
/// For either side, if it is only slow: the machine is loaded, or the run is answering someone else.
const BUSY_TIME: Duration = Duration::from_secs(10);
const ANSWER_TIME: Duration = Duration::from_secs(30);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// Gives the loop that answers.
pub fn serve(listener: UnixListener, report: impl Fn(Detail) -> Report) -> impl FnOnce() {
    let answer = move |mut stream: UnixStream| -> Result<()> {
        stream.set_read_timeout(Some(BUSY_TIME))?;
        stream.set_write_timeout(Some(ANSWER_TIME))?;
        let mut wanted = [0];
        stream.read_exact(&mut wanted)?;
        stream.write_all(b" ")?;
        let lesser = [Detail::Totals, Detail::Categories].into_iter().find(|detail| *detail as u8 == wanted[0]);
        let detail = lesser.unwrap_or(Detail::Everything);
        let mut stream = io::BufWriter::new(stream);
        gpualloc_report::write(&report(detail), &mut stream)?;
        Ok(stream.flush()?)
    };
    move || {
        for connection in listener.incoming() {
            match connection {
                Ok(stream) => drop(answer(stream)),
                // A lack of descriptors or memory is temporary, so try again.
                Err(_) => thread::sleep(PAUSE_AFTER_FAILURE),
            }
        }
    }
}

pub fn ask(folder: &Folder, run_pid: u32, detail: Detail) -> Result<Report> {
    ensure!(fs::symlink_metadata(folder.file(SOCKET))?.file_type().is_socket(), "it is not a socket");
    let mut stream = connect(folder)?;
    stream.set_read_timeout(Some(GREETING_TIME))?;
    stream.write_all(&[detail as u8])?;
    if stream.read_exact(&mut [0]).is_err() {
        ensure!(pids::Status::of(run_pid).is_some_and(|status| !status.stopped), "it is stopped");
        stream.set_read_timeout(Some(BUSY_TIME))?;
        stream.read_exact(&mut [0])?;
    }
    stream.set_read_timeout(Some(ANSWER_TIME))?;
    Ok(serde_json::from_str(&io::read_to_string(stream.take(MOST_REPORT_BYTES))?)?)
}

/// It fails, where a plain connect would wait, once a stopped run's backlog is full.
fn connect(folder: &Folder) -> Result<UnixStream> {
    use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(folder.file(SOCKET))?)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}
