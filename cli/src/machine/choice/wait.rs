//! Waits for a request's turn, and takes cards without a lock.
//!
//! A request that has chosen publishes its choice and then reads the folder again. Of two that chose the same card, at
//! least one sees the other, and starts over. A choice that is not confirmed within a lease lapses, so a process that
//! is stopped half-way holds nobody up, and finds out when it goes on.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use gpualloc_report::wording::duration;
use jiff::Timestamp;

use super::availability::Availability;
use super::plan::Request;
use crate::exit::{Status, say};
use crate::machine::nvml::{Card, Nvml};
use crate::machine::queue::{Entry, LEASE, Share, Stage, Tick, Ticket};

const POLL: Duration = Duration::from_millis(250);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const LONGEST_BACK_OFF_MS: u64 = 40;
/// How long past its time a request may wait to hear from those in its way.
const LONGEST_GRACE: Duration = LEASE.saturating_mul(3);
/// A long queue moves often, and a job's log should stay short.
const QUIET_TIME: Duration = Duration::from_secs(10);
const NAMED_OBSTACLES: usize = 3;

pub struct Wait {
    pub nvml: Nvml,
    pub ticket: Ticket,
    pub request: Request,
    pub timeout: Duration,
}

/// Who was in the way at the last look, and since when.
#[derive(Default)]
struct History {
    stages: Vec<(String, Stage)>,
    changed: Tick,
    told: Option<(Vec<String>, Tick)>,
}

impl Wait {
    /// The chosen cards, with a claim on them in the ticket.
    pub fn take(&mut self) -> Result<Vec<Card>> {
        self.wait_for_cards(true)
    }

    /// The chosen cards, with no claim.
    pub fn choose(&mut self) -> Result<Vec<Card>> {
        self.wait_for_cards(false)
    }

    fn wait_for_cards(&mut self, claims: bool) -> Result<Vec<Card>> {
        let arrived = self.ticket.record.arrived;
        let mut history = History::default();
        let mut random = fastrand::Rng::new();
        loop {
            let entries = self.ticket.others()?;
            let cards = self.nvml.cards()?;
            let read = Tick::now();
            let candidates = self.request.candidates(&cards).map_err(|why| self.refusal("can never get", &why))?;
            let availabilities: Vec<_> =
                candidates.iter().map(|card| Availability::of(card, &cards, &entries, arrived)).collect();
            let contested = availabilities.iter().any(|availability| !availability.takers.is_empty());
            let chosen = self.request.choose(&availabilities, &mut random);

            if let Some(chosen) = chosen.as_ref().filter(|_| !contested)
                && (!claims || self.try_to_claim(chosen, &entries, read)?)
            {
                if history.told.is_some() {
                    let labels: Vec<_> = chosen.iter().map(|card| card.label()).collect();
                    let waited = duration(read.since(arrived).as_secs_f64());
                    say(format_args!("got {}GPU {} after {waited}", self.simulated(), labels.join(",")));
                }
                return Ok(chosen.iter().copied().cloned().collect());
            }
            if self.request.waits {
                self.publish(Stage::Waiting, &candidates)?;
            } else {
                self.ticket.withdraw();
            }

            let is_sure = chosen.is_none() && self.is_sure(&availabilities, &mut history, read);
            let waited = read.since(arrived);
            if waited >= self.timeout.saturating_add(if is_sure { Duration::ZERO } else { LONGEST_GRACE }) {
                return Err(self.give_up(&availabilities));
            }
            if chosen.is_some() || contested {
                thread::sleep(Duration::from_millis(random.u64(1..=LONGEST_BACK_OFF_MS)));
                continue;
            }
            if self.request.waits {
                self.announce(&availabilities, &mut history, read);
            }
            // Every waiter reads every record, so the back of a long queue looks less often.
            let place = availabilities.iter().map(|availability| availability.ahead.len()).min().unwrap_or(0);
            thread::sleep((POLL * (1 + place / availabilities.len().max(4) / 4) as u32).min(SLOWEST_POLL));
        }
    }

    /// False if another request got to one of the cards since `known` was read, or if this one was too slow.
    fn try_to_claim(&mut self, chosen: &[&Card], known: &[Entry], read: Tick) -> Result<bool> {
        self.publish(Stage::Taking, chosen)?;
        let was_counted = |entry: &Entry| {
            let mut holders = known.iter().filter(|old| old.is(Stage::Holding));
            holders.any(|old| old.file_name == entry.file_name && old.record.since == entry.record.since)
        };
        let collides = |entry: &Entry| {
            let is_new = entry.is(Stage::Taking) || (entry.is(Stage::Holding) && !was_counted(entry));
            is_new && chosen.iter().any(|card| entry.share(card).is_some())
        };
        let in_time = || Tick::now().since(read) < LEASE;
        if self.ticket.others()?.iter().any(collides) || !in_time() {
            return Ok(false);
        }
        let waiting_since = std::mem::replace(&mut self.ticket.record.since, Timestamp::now());
        self.publish(Stage::Holding, chosen)?;
        let confirmed = in_time();
        if !confirmed {
            self.ticket.record.since = waiting_since;
        }
        Ok(confirmed)
    }

    fn publish(&mut self, stage: Stage, cards: &[&Card]) -> Result<()> {
        let share = |card: &&Card| {
            let need_bytes = self.request.demand.need_bytes(card);
            Some(Share { uuid: card.uuid.clone()?, need_bytes, ..Share::default() })
        };
        self.ticket.record.shares = cards.iter().filter_map(share).collect();
        self.ticket.record.stage = stage;
        self.ticket.publish()
    }

    /// Whether the lack of a fitting card is real, and not a matter of timing. An earlier request may be about to take
    /// another card, and a job may have allocated without yet saying so. So this waits until each of them has written
    /// its record since the set of them last changed.
    fn is_sure(&self, availabilities: &[Availability], history: &mut History, now: Tick) -> bool {
        let fitting_alone =
            availabilities.iter().filter(|availability| self.request.fits(&Availability::alone(availability.card)));
        let rivals: Vec<&&Entry> =
            availabilities.iter().flat_map(|s| [&s.holders, &s.ahead, &s.takers]).flatten().collect();
        let names: Vec<_> = rivals.iter().map(|entry| (entry.file_name.clone(), entry.record.stage)).collect();
        if names != history.stages {
            (history.stages, history.changed) = (names, now);
        }
        let was_heard = |entry: &&&Entry| entry.stopped || entry.record.written.since(history.changed) > POLL;
        fitting_alone.count() < self.request.demand.gpus || rivals.iter().all(was_heard)
    }

    fn announce(&self, availabilities: &[Availability], history: &mut History, now: Tick) {
        let names: Vec<_> =
            self.request.obstacles(availabilities).iter().map(|entry| entry.file_name.clone()).collect();
        if history.told.as_ref().is_none_or(|(told, at)| *told != names && now.since(*at) >= QUIET_TIME) {
            say(format_args!("waiting for {}: {}", self.wanted(), self.reason_for_waiting(availabilities)));
            history.told = Some((names, now));
        }
    }

    fn give_up(&self, availabilities: &[Availability]) -> anyhow::Error {
        let reason = self.reason_for_waiting(availabilities);
        if self.request.waits {
            self.refusal(&format!("waited {} in vain for", duration(self.timeout.as_secs_f64())), &reason)
        } else {
            self.refusal("cannot get", &format!("{reason}; add --wait to queue"))
        }
    }

    fn reason_for_waiting(&self, availabilities: &[Availability]) -> String {
        let mut text = self.request.shortfall(availabilities);
        let obstacles = self.request.obstacles(availabilities);
        let named: Vec<_> = obstacles.iter().take(NAMED_OBSTACLES).map(|entry| entry.title()).collect();
        if !named.is_empty() {
            text += &format!("; behind {}", named.join(", "));
        }
        if obstacles.len() > named.len() {
            text += &format!(" and {} more", obstacles.len() - named.len());
        }
        text
    }

    fn refusal(&self, verdict: &str, why: &str) -> anyhow::Error {
        Status::NoGpuFits.because(format!("{verdict} {}: {why}", self.wanted()))
    }

    fn wanted(&self) -> String {
        self.request.demand.to_string().replacen("GPU", &format!("{}GPU", self.simulated()), 1)
    }

    fn simulated(&self) -> &'static str {
        if self.request.simulated { "simulated " } else { "" }
    }
}
