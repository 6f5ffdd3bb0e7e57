//! What is on the screen, and how keys and new surveys change it.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use super::rows::{self, Order, Row};
use crate::machine::survey::Survey;

/// More than a screen is wide.
const HISTORY_LENGTH: usize = 512;
const PAGE: isize = 10;

#[derive(Default)]
pub struct State {
    pub survey: Survey,
    /// The share of each card that was in use, by label, oldest first.
    pub history: HashMap<String, VecDeque<Option<f64>>>,
    pub rows: Vec<Row>,
    pub table: TableState,
    pub order: Order,
    pub reversed: bool,
    pub opened: Option<Opened>,
    /// Why the last key did nothing.
    pub hint: Option<&'static str>,
    /// Why the last survey failed.
    pub trouble: Option<String>,
}

/// The process that is shown in full.
pub struct Opened {
    pub process: String,
    pub device: usize,
    pub scroll: usize,
}

pub enum Outcome {
    Moved,
    /// A process was opened or closed.
    Focused,
    Redraw,
    Suspend,
    Quit,
}

impl State {
    pub fn new(survey: Survey) -> Self {
        let mut state = Self::default();
        state.advance(Ok(survey));
        state
    }

    pub fn advance(&mut self, survey: Result<Survey>) {
        self.trouble = survey.as_ref().err().map(|error| format!("{error:#}"));
        let Ok(survey) = survey else { return };
        for device in &survey.devices {
            let history = self.history.entry(device.label.clone()).or_default();
            if history.len() == HISTORY_LENGTH {
                history.pop_front();
            }
            let figures = device.used_bytes.zip(device.total_bytes);
            history.push_back(figures.map(|(used, total)| used as f64 / total.max(1) as f64));
        }
        self.survey = survey;
        self.arrange();
    }

    /// The selection stays on its process as the rows move.
    fn arrange(&mut self) {
        let selected = self.selected().map(|row| (row.device, row.pid));
        self.rows = rows::of(&self.survey);
        self.order.sort(&mut self.rows);
        if self.reversed {
            self.rows.reverse();
        }
        let moved_to = self.rows.iter().position(|row| Some((row.device, row.pid)) == selected);
        self.table.select(moved_to.or(self.table.selected()));
        self.select(0);
    }

    fn selected(&self) -> Option<&Row> {
        self.rows.get(self.table.selected()?)
    }

    fn select(&mut self, step: isize) {
        let wanted = self.table.selected().unwrap_or(0).saturating_add_signed(step);
        self.table.select(self.rows.len().checked_sub(1).map(|last| wanted.min(last)));
    }

    pub fn press(&mut self, key: KeyEvent) -> Outcome {
        self.hint = None;
        let step = match key.code {
            KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => match letter {
                'c' | 'd' => return Outcome::Quit,
                'z' => return Outcome::Suspend,
                'l' => return Outcome::Redraw,
                _ => 0,
            },
            KeyCode::Char('q' | 'Q') => return Outcome::Quit,
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Enter if self.opened.is_some() => {
                self.opened = None;
                return Outcome::Focused;
            }
            KeyCode::Enter | KeyCode::Right if self.opened.is_none() => return self.open(),
            KeyCode::Char(letter @ ('s' | 'r')) if self.opened.is_none() => {
                (self.order, self.reversed) =
                    if letter == 's' { (self.order.next(), false) } else { (self.order, !self.reversed) };
                self.arrange();
                0
            }
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -PAGE,
            KeyCode::PageDown => PAGE,
            KeyCode::Home => isize::MIN,
            KeyCode::End => isize::MAX,
            _ => 0,
        };
        match &mut self.opened {
            Some(opened) => opened.scroll = opened.scroll.saturating_add_signed(step),
            None => self.select(step),
        }
        Outcome::Moved
    }

    fn open(&mut self) -> Outcome {
        self.opened = self.selected().and_then(|row| {
            Some(Opened { process: row.inside.as_ref()?.process.clone(), device: row.device, scroll: 0 })
        });
        if self.opened.is_none() {
            self.hint = Some("Only your own jobs that were started with gpualloc run can be opened.");
            return Outcome::Moved;
        }
        Outcome::Focused
    }
}
