//! The live, full-screen view. It sleeps until a key, a signal or a new survey arrives.

mod cards;
mod job;
mod rows;
mod screen;
mod state;
mod styles;
mod terminal;

use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use state::{Outcome, State};
use terminal::Terminal;

use crate::machine::survey::{Survey, Surveyor};
use crate::system::terminal::stdout_style;

/// The pause between surveys grows with their cost, so that they take at most 1/N of the time.
const REST_FACTOR: u32 = 5;

enum Message {
    Input(io::Result<Event>),
    Signal(i32),
    Survey(Result<Survey>),
}

pub fn show(mut surveyor: Surveyor, interval: Duration) -> Result<()> {
    let mut state = State::new(surveyor.survey(None)?);
    let palette = styles::Palette { colour: stdout_style().colour };
    let (sender, messages) = unbounded();
    let (open, opened) = unbounded();
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT])?;
    let mut terminal = Terminal::enter().context("cannot take over the terminal")?;
    let (signalled, typed) = (sender.clone(), sender.clone());
    thread::spawn(move || signals.forever().try_for_each(|signal| signalled.send(Message::Signal(signal)).ok()));
    thread::spawn(move || while typed.send(Message::Input(event::read())).is_ok() {});
    // On a thread of its own, so that q works while a sick driver hangs.
    thread::spawn(move || keep_surveying(surveyor, interval, &opened, &sender));

    loop {
        terminal.draw(|frame| screen::draw(frame, &mut state, palette))?;
        let signal = match messages.recv()? {
            Message::Survey(survey) => {
                state.advance(survey);
                continue;
            }
            Message::Signal(signal) => signal,
            Message::Input(input) => {
                let Event::Key(key) = input.context("cannot read the terminal")? else { continue };
                match state.press(key) {
                    Outcome::Quit => return Ok(()),
                    Outcome::Suspend => SIGTSTP,
                    Outcome::Redraw => SIGCONT,
                    Outcome::Moved => continue,
                    Outcome::Focused => {
                        open.send(state.opened.as_ref().map(|opened| opened.process.clone()))?;
                        continue;
                    }
                }
            }
        };
        terminal.leave();
        // After a stop signal this returns once the process is continued. Any other but SIGCONT ends the process.
        emulate_default_handler(signal)?;
        terminal.resume()?;
    }
}

/// `opened` brings the id of the process whose sites are wanted.
fn keep_surveying(
    mut surveyor: Surveyor,
    interval: Duration,
    opened: &Receiver<Option<String>>,
    sender: &Sender<Message>,
) {
    let (mut in_full, mut rest) = (None, interval);
    loop {
        match opened.recv_timeout(rest) {
            Ok(process) => in_full = opened.try_iter().last().unwrap_or(process),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        let began = Instant::now();
        let _ = sender.send(Message::Survey(surveyor.survey(in_full.as_deref())));
        rest = interval.max(began.elapsed() * REST_FACTOR);
    }
}
