//! Which cards a request gets, or why it gets none. This only decides: it reads and writes nothing.

use gpualloc_report::Uuid;
use gpualloc_report::text::Size;

use super::availability::Availability;
use crate::machine::nvml::{Card, Sharing};
use crate::machine::queue::{Demand, Entry};

/// Added to each card's load for a random choice, or an empty card would always be chosen.
const RANDOM_OFFSET_BYTES: f64 = (200 << 20) as f64;

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// The most free memory
    #[default]
    Greedy,
    /// At random, and the less used the likelier
    Random,
}

pub struct Request {
    pub demand: Demand,
    pub strategy: Strategy,
    pub waits: bool,
    /// The cards that `CUDA_VISIBLE_DEVICES` allows, if it is set.
    pub mask: Option<Vec<Uuid>>,
    pub simulated: bool,
}

impl Request {
    /// The cards that could serve it if they were empty, or why there are too few.
    pub fn candidates<'a>(&self, cards: &'a [Card]) -> Result<Vec<&'a Card>, String> {
        let allowed: Vec<&Card> = match &self.mask {
            Some(mask) => mask.iter().filter_map(|uuid| cards.iter().find(|c| c.uuid.as_ref() == Some(uuid))).collect(),
            None => cards.iter().collect(),
        };
        let works = |card: &&Card| {
            card.uuid.is_some() && card.error.is_none() && !matches!(card.sharing, Sharing::Nobody | Sharing::Sliced)
        };
        let usable: Vec<&Card> = allowed.into_iter().filter(works).collect();
        if usable.len() < self.demand.gpus {
            let limit = if self.mask.is_some() { "CUDA_VISIBLE_DEVICES allows" } else { "the machine has" };
            let failed = cards.iter().filter(|card| card.error.is_some()).count();
            let failed = if failed > 0 { format!(", and {failed} cannot be read") } else { String::new() };
            return Err(format!("{limit} {} that can be used{failed}", usable.len()));
        }
        let needs_figures = self.demand.need.is_some() || (self.waits && self.demand.max_used_bytes.is_some());
        let is_large = |card: &&Card| {
            !needs_figures || card.usable_bytes().is_some_and(|most| most >= self.demand.need_bytes(card).unwrap_or(0))
        };
        let large: Vec<&Card> = usable.iter().copied().filter(is_large).collect();
        match usable.iter().filter_map(|card| card.usable_bytes()).max() {
            _ if large.len() >= self.demand.gpus => Ok(large),
            None => Err("the driver does not say how much memory is free".to_owned()),
            Some(most) if large.is_empty() => Err(format!("the largest has {}", Size(most))),
            Some(_) => Err(format!("only {} can have that much", large.len())),
        }
    }

    pub fn fits(&self, availability: &Availability) -> bool {
        let has_room = self.demand.need.is_none()
            || availability
                .spare_bytes()
                .zip(self.demand.need_bytes(availability.card))
                .is_some_and(|(has, need)| has >= need);
        let is_worth_the_wait = match (self.demand.need, self.demand.max_used_bytes) {
            (Some(_), None) => true,
            (_, Some(_)) => self.is_quiet(availability) && availability.ahead.is_empty(),
            (None, None) => availability.is_idle() && availability.ahead.is_empty(),
        };
        availability.admits() && has_room && (!self.waits || is_worth_the_wait)
    }

    fn is_quiet(&self, availability: &Availability) -> bool {
        let within = |most| availability.starting() == 0 && availability.load_bytes().is_some_and(|load| load <= most);
        self.demand.max_used_bytes.is_none_or(within)
    }

    /// The best that fit, best first.
    pub fn choose<'a>(&self, availabilities: &[Availability<'a>], random: &mut fastrand::Rng) -> Option<Vec<&'a Card>> {
        let fitting = availabilities.iter().filter(|availability| self.fits(availability));
        let mut ranked: Vec<_> =
            fitting.map(|availability| (self.rank(availability, random), availability.card)).collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        Some(ranked.get(..self.demand.gpus)?.iter().map(|&(_, card)| card).collect())
    }

    /// Lower is better.
    fn rank(&self, availability: &Availability, random: &mut fastrand::Rng) -> (bool, bool, usize, u64) {
        let sized = self.demand.need.is_some() || self.demand.max_used_bytes.is_some();
        let rivals = if sized { availability.starting() } else { availability.holders.len() };
        let (load, quiet) = (availability.load_bytes(), self.is_quiet(availability));
        let order = match self.strategy {
            _ if !quiet => load.unwrap_or(0),
            Strategy::Greedy => u64::MAX - availability.room_bytes().unwrap_or(0),
            // Sorting exponential draws is a weighted draw without replacement.
            Strategy::Random => (-(1.0 - random.f64()).ln() * (load.unwrap_or(0) as f64 + RANDOM_OFFSET_BYTES)) as u64,
        };
        (load.is_none(), !quiet, rivals, order)
    }

    /// What the card that came nearest to fitting has, such as `GPU 1 has 2.10 GiB free and unclaimed`.
    pub fn shortfall(&self, availabilities: &[Availability]) -> String {
        let misses = availabilities.iter().filter(|availability| !self.fits(availability));
        let Some(nearest) = misses.min_by_key(|availability| u64::MAX - availability.room_bytes().unwrap_or(0)) else {
            return "other jobs kept choosing at the same moment".to_owned();
        };
        let need = self.demand.need_bytes(nearest.card);
        let state = match (nearest.room_bytes(), nearest.load_bytes()) {
            (Some(room), _) if need.is_some_and(|need| need > room) => format!("has {} free and unclaimed", Size(room)),
            _ if !nearest.admits() => "takes one process at a time, and has one".to_owned(),
            _ if !nearest.ahead.is_empty() => "is kept for an earlier request".to_owned(),
            _ if nearest.starting() > 0 => "is claimed by a job that is starting".to_owned(),
            (_, Some(load)) if load > 0 => format!("has {} used or claimed", Size(load)),
            _ => "is in use".to_owned(),
        };
        match availabilities.iter().filter(|availability| self.fits(availability)).count() {
            0 if availabilities.len() == 1 => format!("GPU {} {state}", nearest.card.label()),
            0 => format!("the best, GPU {}, {state}", nearest.card.label()),
            ready => format!("{ready} ready, and the next best, GPU {}, {state}", nearest.card.label()),
        }
    }

    /// Who is in the way: the requests ahead, or else the jobs that hold claims.
    pub fn obstacles<'a>(&self, availabilities: &[Availability<'a>]) -> Vec<&'a Entry> {
        let misses = || availabilities.iter().filter(|availability| !self.fits(availability));
        let mut entries: Vec<&Entry> = misses().flat_map(|availability| &availability.ahead).copied().collect();
        if entries.is_empty() {
            entries = misses().flat_map(|availability| &availability.holders).copied().collect();
        }
        entries.sort_by_key(|entry| (entry.record.arrived, &entry.file_name));
        entries.dedup_by_key(|entry| &entry.file_name);
        entries
    }
}
