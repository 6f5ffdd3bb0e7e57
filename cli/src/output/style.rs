//! What the place where text goes can show.

use std::env;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

/// The default is for a pipe or a log: no colour, and sentences stay on one line so that they can be searched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    /// The columns to fit into.
    pub width: Option<usize>,
}

impl Style {
    pub fn for_stdout() -> Self {
        Self::of(io::stdout())
    }

    pub fn for_stderr() -> Self {
        Self::of(io::stderr())
    }

    fn of(stream: impl AsFd + IsTerminal) -> Self {
        if !stream.is_terminal() {
            return Self::default();
        }
        let refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        let columns = terminal_size::terminal_size_of(stream).map_or(80, |(width, _)| width.0);
        Self { colour: !refused && !dumb, width: Some(usize::from(columns).max(40)) }
    }
}
