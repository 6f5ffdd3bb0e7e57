//! The queue as `gpualloc queue` shows it.

use gpualloc_report::text::Style;
use gpualloc_report::text::layout::{Cell, Layout, Tone};
use gpualloc_report::wording::duration;
use gpualloc_report::{Uuid, total};
use jiff::Timestamp;
use serde::Serialize;

use super::{Demand, Entry, Share, Stage};
use crate::machine::nvml::Card;
use crate::system::users;
use crate::units::Need;

#[derive(Serialize)]
pub struct Listing {
    time: Timestamp,
    simulated: bool,
    holders: Vec<Request>,
    /// In the order in which they are served.
    waiters: Vec<Request>,
}

#[derive(Serialize)]
struct Request {
    pid: u32,
    user: String,
    command: String,
    since: Timestamp,
    stopped: bool,
    gpus: usize,
    need_bytes: Option<u64>,
    need_percent: Option<f64>,
    max_used_bytes: Option<u64>,
    /// Those that it holds, or that could serve it.
    devices: Vec<Position>,
    #[serde(skip)]
    demand: Demand,
}

#[derive(Serialize)]
struct Position {
    index: Option<u32>,
    uuid: Uuid,
    claimed_bytes: u64,
    #[serde(skip)]
    label: String,
}

impl Listing {
    pub fn of(entries: &[Entry], cards: &[Card], simulated: bool) -> Self {
        let (holders, mut waiters): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.is(Stage::Holding));
        waiters.sort_by_key(|entry| entry.record.arrived);
        let requests = |entries: Vec<&Entry>| entries.into_iter().map(|entry| Request::of(entry, cards)).collect();
        Self { time: Timestamp::now(), simulated, holders: requests(holders), waiters: requests(waiters) }
    }

    pub fn text(&self, style: Style) -> String {
        let mut layout = Layout::new(style);
        if self.simulated {
            layout.say(0, Tone::Caution, "These GPUs are simulated.");
        }
        if self.holders.is_empty() && self.waiters.is_empty() {
            layout.say(0, Tone::Plain, "Nobody holds a claim or waits for a GPU.");
            return layout.finish();
        }
        let titles = ["State", "GPU", "User", "PID", "Program", "For", "Asked for", "Still claimed"];
        let mut rows = vec![titles.map(|title| Cell::text(title).toned(Tone::Strong)).to_vec()];
        rows.extend(self.holders.iter().map(|holder| holder.row(None, self.time)));
        rows.extend(self.waiters.iter().zip(1..).map(|(waiter, place)| waiter.row(Some(place), self.time)));
        layout.table(0, &rows);
        layout.finish()
    }
}

impl Request {
    fn of(entry: &Entry, cards: &[Card]) -> Self {
        let record = &entry.record;
        let place = |share: &Share| {
            let card = cards.iter().find(|card| card.uuid.as_ref() == Some(&share.uuid));
            Position {
                index: card.and_then(|card| card.index),
                uuid: share.uuid.clone(),
                claimed_bytes: card.map_or(0, |card| entry.claimed_bytes(card)),
                label: card.map_or("?".to_owned(), Card::label),
            }
        };
        let (need_bytes, need_percent) = match record.demand.need {
            Some(Need::Bytes(bytes)) => (Some(bytes), None),
            Some(Need::Percent(percent)) => (None, Some(percent)),
            None => (None, None),
        };
        Self {
            pid: record.pid,
            user: users::name(entry.uid),
            command: record.program.clone(),
            since: record.since,
            stopped: entry.stopped,
            gpus: record.demand.gpus,
            need_bytes,
            need_percent,
            max_used_bytes: record.demand.max_used_bytes,
            devices: record.shares.iter().map(place).collect(),
            demand: record.demand,
        }
    }

    /// `place` is a waiter's, from 1.
    fn row(&self, place: Option<usize>, now: Timestamp) -> Vec<Cell> {
        let state = place.map_or("holding".to_owned(), |place| format!("waiting #{place}"));
        let state = match self.stopped {
            true => Cell::text(state + ", stopped").toned(Tone::Caution),
            false => Cell::text(state),
        };
        let labels: Vec<_> = self.devices.iter().filter(|_| place.is_none()).map(|at| at.label.as_str()).collect();
        let mut row = vec![
            state,
            Cell::text(labels.join(",")),
            Cell::text(&self.user),
            Cell::text(self.pid),
            Cell::text(&self.command),
            Cell::text(duration(now.duration_since(self.since).as_secs_f64())),
            Cell::text(self.demand),
        ];
        if place.is_none() && self.demand.need.is_some() {
            row.push(Cell::size(total(self.devices.iter().map(|at| at.claimed_bytes))));
        }
        row
    }
}
