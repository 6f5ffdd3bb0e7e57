//! Asks a Python program where it stands. The simulator's Python has set `faulthandler` to answer a signal, which works
//! even while the program waits inside a library.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use gpualloc_report::{Frame, Report};
use libc::c_int;

use crate::system::pids;
use crate::system::simulation::is_simulators_python;
use crate::track::launch::signals;

/// In the machine's folder. sim/python/gpualloc_sim/__init__.py has the same names.
const FILE: &str = "stacks";
const VARIABLE: &str = "GPUALLOC_SIM_STACK_SIGNAL";

const PAUSE: Duration = Duration::from_millis(100);
const MOST_PAUSES: usize = 50;

/// Programs take real-time signals from the lowest up.
fn signal() -> c_int {
    libc::SIGRTMAX() - 3
}

pub fn variable() -> (&'static str, String) {
    (VARIABLE, signal().to_string())
}

/// Of the main thread of a process that uses CUDA, or else of the newest. Innermost first, and empty if none can tell.
pub fn python_stack(report: &Report, machine: &Path) -> Vec<Frame> {
    let of_job = pids::own_descendants();
    let using_cuda = report.processes.iter().map(|process| process.pid).filter(|pid| of_job.contains(pid));
    let Some(pid) = using_cuda.chain(of_job.iter().rev().copied()).find(|&pid| pids::catches(pid, signal())) else {
        return Vec::new();
    };
    signals::send(pid, signal());
    let mut text = Vec::new();
    for _ in 0..MOST_PAUSES {
        thread::sleep(PAUSE);
        let before = std::mem::replace(&mut text, fs::read(machine.join(FILE)).unwrap_or_default());
        if !text.is_empty() && text == before {
            break;
        }
    }
    main_thread(&String::from_utf8_lossy(&text))
}

/// Threads are listed from the newest, with an empty line between them.
fn main_thread(dump: &str) -> Vec<Frame> {
    let frame = |line: &str| {
        let (file, rest) = line.trim_start().strip_prefix("File \"")?.rsplit_once("\", line ")?;
        let (number, function) = rest.split_once(" in ")?;
        let (function, file) = (Some(unescape(function)), Some(unescape(file)));
        Some(Frame { function, file, line: number.parse().ok(), ..Frame::default() })
    };
    let frames = dump.trim_end().rsplit("\n\n").next().unwrap_or_default().lines().filter_map(frame);
    frames.filter(|frame| !frame.file.as_deref().is_some_and(is_simulators_python)).collect()
}

/// `faulthandler` writes all but ASCII as `\xe9`, `\u8bad` or `\U0001f600`.
fn unescape(text: &str) -> String {
    let decode = |piece: &str| {
        let end = 1 + [('x', 2), ('u', 4), ('U', 8)].into_iter().find(|(mark, _)| piece.starts_with(*mark))?.1;
        let character = char::from_u32(u32::from_str_radix(piece.get(1..end)?, 16).ok()?)?;
        Some(format!("{character}{}", &piece[end..]))
    };
    let mut pieces = text.split('\\');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| text + &decode(piece).unwrap_or_else(|| format!("\\{piece}")))
}
