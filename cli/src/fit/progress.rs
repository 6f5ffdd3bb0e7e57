//! A line on stderr for each try. On a terminal it also shows while the try runs.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, Write};

use gpualloc_report::text::{Size, layout};
use gpualloc_report::wording;

use super::question::Length;
use super::verdict::Verdict;
use crate::system::terminal;

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    /// Such as `l4, {} = 24`.
    pub title: String,
    length: Length,
    /// None unless stderr is a terminal that can redraw a line.
    width: Option<usize>,
    shown: RefCell<String>,
    /// A try that only runs ahead leaves the line to the one that is waited for.
    pub is_awaited: Cell<bool>,
}

impl Progress {
    pub fn new(card: &str, value: Option<u64>, setting: Option<&str>, length: Length) -> Self {
        let mut title = value.map_or_else(|| card.to_owned(), |value| format!("{card}, {{}} = {value}"));
        title.extend(setting.map(|setting| format!(", {setting}")));
        Self {
            title,
            length,
            width: terminal::stderr_style().width.filter(|_| !terminal::is_dumb()),
            shown: RefCell::default(),
            is_awaited: Cell::new(false),
        }
    }

    pub fn show(&self, steps_taken: u64, elapsed_s: f64) {
        let Some(width) = self.width.filter(|_| self.is_awaited.get()) else { return };
        let state = match (steps_taken, self.length.steps()) {
            (0, _) => "running".to_owned(),
            (taken, Some(steps)) => format!("step {} of {steps}", taken.min(steps)),
            (taken, None) => format!("step {taken} of the whole job"),
        };
        let line = format!("gpualloc: {}: {state}, {elapsed_s:.0}s", self.title);
        if self.shown.replace(line.clone()) != line {
            let _ = io::stderr().write_all(format!("{ERASE_LINE}{}", layout::shorten(&line, width - 1)).as_bytes());
        }
    }

    pub fn clear(&self) {
        if self.width.is_some() {
            let _ = io::stderr().write_all(ERASE_LINE.as_bytes());
        }
    }

    pub fn say(&self, message: impl Display) {
        self.clear();
        self.shown.take();
        crate::exit::say(format_args!("{}: {message}", self.title));
    }

    pub fn finish(&self, verdict: Verdict, peak_bytes: u64, elapsed_s: f64) {
        let result = match verdict {
            Verdict::Fits if self.length == Length::Start => format!("starts in {}", Size(peak_bytes)),
            Verdict::Fits | Verdict::FitsAtFirst => format!("fits in {}", Size(peak_bytes)),
            Verdict::RanOut => "out of memory".to_owned(),
            Verdict::Refused => "too little memory, by the server's own word".to_owned(),
            Verdict::CaughtRunningOut => "out of memory, though it went on".to_owned(),
            Verdict::DidNotTrain => "took no step".to_owned(),
            Verdict::Retried => "asked again after a refusal".to_owned(),
            Verdict::NeedsPaging => "no room for its managed memory".to_owned(),
            Verdict::TooLargeForHost => "ended, before it exhausted this host's memory".to_owned(),
        };
        self.say(format_args!("{result} ({})", wording::duration(elapsed_s)));
    }
}
