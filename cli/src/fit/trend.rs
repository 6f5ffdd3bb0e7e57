//! Predicts from the peaks of two tries at what value a card is full.

/// By how much the best prediction is taken to be off.
pub const SPREAD: f64 = 0.02;

/// What a try that fitted took, without the context.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub value: u64,
    /// What was in use at once. No card with less room can run it.
    pub needed_bytes: u64,
    /// With the framework's cache. A card with this much room can.
    pub taken_bytes: u64,
}

/// What the request that failed says of a try that did not fit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Miss {
    pub shortfall_bytes: u64,
    /// What the framework's cache could neither use nor give back.
    pub stranded_bytes: Option<u64>,
}

/// Values among which the answer is expected. Both ends count.
#[derive(Clone, Copy)]
pub struct Span {
    pub from: u64,
    pub to: u64,
}

/// Memory as straight lines over the value.
pub struct Trend {
    top: Sample,
    needed_per_unit: f64,
    taken_per_unit: f64,
}

impl Trend {
    /// Through the largest of the rising `samples`, and one far enough below it that rounding does not decide the slope.
    pub fn of(samples: &[Sample]) -> Option<Self> {
        let (&top, below) = samples.split_last()?;
        let lower = below.iter().rfind(|lower| lower.value * 4 <= top.value * 3).or(below.first())?;
        let per_unit = |from: u64, to: u64| to.saturating_sub(from) as f64 / (top.value - lower.value) as f64;
        let needed_per_unit = per_unit(lower.needed_bytes, top.needed_bytes);
        let taken_per_unit = per_unit(lower.taken_bytes, top.taken_bytes).max(needed_per_unit);
        Some(Self { top, needed_per_unit, taken_per_unit })
    }

    pub fn is_flat(&self) -> bool {
        self.needed_per_unit == 0.0
    }

    pub fn at(&self, value: u64) -> Sample {
        let on_line = |bytes: u64, per_unit| (bytes as f64 + (value as f64 - self.top.value as f64) * per_unit) as u64;
        let needed_bytes = on_line(self.top.needed_bytes, self.needed_per_unit);
        Sample { value, needed_bytes, taken_bytes: on_line(self.top.taken_bytes, self.taken_per_unit) }
    }

    /// The likeliest first. The trend must not be flat.
    pub fn spans(&self, room_bytes: u64, miss: Miss) -> impl Iterator<Item = Span> {
        let filling = |bytes: u64, per_unit: f64| self.top.value as f64 + (room_bytes as f64 - bytes as f64) / per_unit;
        // The answer lies between a cache that gives nothing back and one that wastes nothing, most often near the first.
        let least = filling(self.top.taken_bytes, self.taken_per_unit);
        let most = filling(self.top.needed_bytes, self.needed_per_unit);
        let likely = miss.stranded_bytes.map(|bytes| filling(self.top.needed_bytes + bytes, self.needed_per_unit));
        let likeliest = likely.map(|likely| (likely * (1.0 - SPREAD), likely * (1.0 + SPREAD)));
        let all = likeliest.into_iter().chain([(least, least.midpoint(most)), (least, most)]);
        all.map(|(from, to)| Span { from: from as u64, to: to as u64 })
    }

    /// A failure may come before the peak, so the value must go down by at least this. The trend must not be flat.
    pub fn too_many(&self, miss: Miss) -> u64 {
        (miss.shortfall_bytes as f64 / self.taken_per_unit).ceil() as u64
    }
}
