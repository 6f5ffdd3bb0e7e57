//! What the place where text goes can show.

use std::env;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use gpualloc_report::text::Style;

pub fn stdout_style() -> Style {
    style_of(io::stdout())
}

pub fn stderr_style() -> Style {
    style_of(io::stderr())
}

/// It can neither colour nor move its cursor.
pub fn is_dumb() -> bool {
    env::var_os("TERM").is_some_and(|name| name == "dumb")
}

fn style_of(stream: impl AsFd + IsTerminal) -> Style {
    if !stream.is_terminal() {
        return Style::default();
    }
    let refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());

    let columns = terminal_size::terminal_size_of(stream).map_or(80, |(width, _)| width.0);
    Style { colour: !refused && !is_dumb(), width: Some(usize::from(columns).max(40)) }
}
