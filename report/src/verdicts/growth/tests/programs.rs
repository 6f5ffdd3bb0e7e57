//! Made-up programs: a model that is loaded and run in a loop, with a sound habit and perhaps a leak.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::super::rounds::Rounds;
use super::recorder::{Block, Recorder};
use crate::format::Category::{Activations, Inputs, Other, Parameters, Temporaries};

pub const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    None,
    VaryingInputs,
    LongerInputs,
    RingBuffer,
    Table,
    Epochs,
    /// With a cache that grows by one token in each round, and goes with its request.
    Requests,
    /// The first rounds each capture a graph and keep its result.
    ServerStart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leak {
    Blocks,
    BlocksOfAnySize,
    NowAndThen,
    Late,
    Concatenation,
    /// The old block goes before the larger one is made.
    Replacement,
    /// One line keeps a block in each round, for another caller each time.
    Callers,
    /// Each round has another line keep a block.
    Lines,
}

#[derive(Clone, Copy, Debug)]
pub struct Program {
    pub seed: u64,
    pub rounds: Rounds,
    pub length: u64,
    pub layers: u64,
    pub callers: u32,
    pub has_categories: bool,
    pub habit: Habit,
    pub leak: Option<Leak>,
    pub frees_all_at_the_end: bool,
}

impl Program {
    pub const PLAIN: Self = Self {
        seed: 0,
        rounds: Rounds::Steps,
        length: 100,
        layers: 4,
        callers: 1,
        has_categories: true,
        habit: Habit::None,
        leak: None,
        frees_all_at_the_end: false,
    };

    pub fn random(seed: u64, leaks: bool) -> Self {
        use {Habit::*, Leak::*};
        let mut rng = Rng::with_seed(seed);
        let rounds = [Rounds::Steps, Rounds::Passes, Rounds::Returns][rng.usize(..3)];
        let mut habits = vec![None, VaryingInputs, LongerInputs, RingBuffer, Table, Epochs];
        habits.extend((rounds == Rounds::Passes).then_some([Requests, ServerStart]).into_iter().flatten());
        let mut kinds = vec![Blocks, BlocksOfAnySize, NowAndThen, Late, Callers];
        // With no steps or passes, lines that each allocate once are a script that sets things up.
        kinds.extend((rounds != Rounds::Returns).then_some(Lines));
        let habit = habits[rng.usize(..habits.len())];
        // A block that grows no faster than the inputs cannot be told from one that follows them.
        kinds.extend((habit != LongerInputs).then_some([Concatenation, Replacement]).into_iter().flatten());
        Self {
            seed,
            rounds,
            length: (12.0 * 40f64.powf(rng.f64())) as u64,
            layers: rng.u64(1..6),
            callers: 80f64.powf(rng.f64()) as u32 + 1,
            has_categories: rounds == Rounds::Passes || (rounds == Rounds::Steps && rng.bool()),
            habit,
            leak: leaks.then(|| kinds[rng.usize(..kinds.len())]),
            frees_all_at_the_end: rng.bool(),
        }
    }

    pub fn run(&self) -> Recorder {
        let (mut recorder, mut rng) = (Recorder::new(self.has_categories), Rng::with_seed(self.seed));
        for tensor in 0..self.layers * 6 {
            let staged = recorder.alloc(&[1, 10], Other, 8 * MIB);
            recorder.alloc(&[1, 11], Parameters, [4, 1, 16][tensor as usize % 3] * MIB);
            recorder.free([staged]);
        }
        let filled_at = (self.length * rng.u64(10..70) / 100).max(2);
        let (input, output, buffer, table, cache, tokens, leaked) = Default::default();
        let mut state =
            State { program: *self, recorder, rng, filled_at, input, output, buffer, table, cache, tokens, leaked };
        (0..self.length).for_each(|round| state.round(round));
        let State { mut recorder, leaked, cache, .. } = state;
        recorder.free(cache);
        if self.frees_all_at_the_end {
            recorder.free(leaked);
            recorder.alloc(&[9], Other, 512);
        }
        recorder
    }
}

struct State {
    program: Program,
    recorder: Recorder,
    rng: Rng,
    /// The round at which a buffer is full.
    filled_at: u64,
    input: Option<Block>,
    output: Option<Block>,
    buffer: VecDeque<Block>,
    table: BTreeMap<u64, Block>,
    cache: Vec<Block>,
    tokens: u64,
    leaked: Vec<Block>,
}

impl State {
    fn round(&mut self, round: u64) {
        let Program { rounds, habit, length, layers, .. } = self.program;
        let size = match habit {
            Habit::VaryingInputs => self.rng.u64(1..=8) * MIB,
            Habit::LongerInputs => MIB + 16 * MIB * round / length,
            _ => 4 * MIB,
        };
        let input = self.recorder.alloc(&[2], Inputs, size);
        self.recorder.free(self.input.replace(input));
        self.recorder.now.passes += u64::from(rounds != Rounds::Returns && round > 0);
        let saved: Vec<Block> = (0..layers).map(|_| self.recorder.alloc(&[3, 30], Activations, 2 * size)).collect();
        let output = self.recorder.alloc(&[3, 31], Temporaries, size);
        self.recorder.free(saved.into_iter().chain(self.output.replace(output)));
        self.habit(round);
        self.leak(round);
        if rounds == Rounds::Steps {
            self.recorder.end_step();
        }
    }

    fn habit(&mut self, round: u64) {
        let (recorder, buffer) = (&mut self.recorder, &mut self.buffer);
        let Program { habit, length, layers, .. } = self.program;
        match habit {
            Habit::RingBuffer | Habit::Epochs => {
                buffer.push_back(recorder.alloc(&[4], Other, MIB));
                let is_epochs_end = (round + 1).is_multiple_of(length / 4 + 1);
                let excess = buffer.len().saturating_sub(self.filled_at as usize);
                let dropped =
                    if habit == Habit::RingBuffer { excess } else { buffer.len() * usize::from(is_epochs_end) };
                recorder.free(buffer.drain(..dropped));
            }
            Habit::Table => {
                self.table.entry(round % self.filled_at).or_insert_with(|| recorder.alloc(&[5], Other, MIB));
            }
            Habit::ServerStart if round < self.filled_at => {
                recorder.now.captures += 1;
                recorder.alloc(&[6], Other, (self.filled_at - round) * MIB);
            }
            Habit::Requests => {
                if self.rng.u64(..self.filled_at) == 0 {
                    recorder.free(self.cache.drain(..));
                    self.tokens = 0;
                }
                self.tokens += 1;
                let longer =
                    (0..2 * layers).map(|_| recorder.alloc(&[3, 32], Temporaries, self.tokens * MIB)).collect();
                recorder.free(std::mem::replace(&mut self.cache, longer));
            }
            _ => {}
        }
    }

    fn leak(&mut self, round: u64) {
        let (Program { leak, length, callers, .. }, recorder) = (self.program, &mut self.recorder);
        let block = match leak {
            Some(Leak::Blocks) => recorder.alloc(&[7], Other, MIB),
            Some(Leak::BlocksOfAnySize) => recorder.alloc(&[7], Other, self.rng.u64(MIB..9 * MIB)),
            Some(Leak::NowAndThen) if round.is_multiple_of(4) => recorder.alloc(&[7], Other, MIB),
            Some(Leak::Late) if round >= length * 2 / 3 => recorder.alloc(&[7], Other, MIB),
            Some(Leak::Callers) => recorder.alloc(&[1000 + round as u32 % callers, 7], Other, MIB),
            Some(Leak::Lines) => recorder.alloc(&[1000 + round as u32 % callers], Other, MIB),
            Some(Leak::Concatenation | Leak::Replacement) => {
                let early = self.leaked.pop_if(|_| leak == Some(Leak::Replacement));
                recorder.free(early);
                let longer = recorder.alloc(&[7], Other, (round + 1) * MIB);
                recorder.free(self.leaked.pop());
                longer
            }
            _ => return,
        };
        self.leaked.push(block);
    }
}
