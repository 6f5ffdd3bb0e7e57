mod programs;
mod recorder;

use programs::{Habit, Leak, MIB, Program};
use recorder::{Guise, Recorder};

use super::rounds::Rounds;
use crate::format::GrowthVerdict::{self, Growing, Steady, Unsure};
use crate::format::{Category, Growth, Uncertainty, Usage};

const PROGRAMS_OF_EACH_KIND: u64 = 400;

fn verdict(usage: &Usage) -> GrowthVerdict {
    usage.growth_verdict.as_ref().and_then(|verdict| verdict.known()).unwrap()
}

fn judged(program: Program) -> Usage {
    program.run().judged(Guise::PLAIN)
}

fn uncertainty(usage: &Usage) -> Option<Uncertainty> {
    usage.possible_growth.first()?.uncertainty.as_ref()?.known()
}

/// The programs that got each verdict: growing, unsure and steady.
fn by_verdict(leaks: bool) -> [Vec<Program>; 3] {
    let mut found = [const { Vec::new() }; 3];
    for seed in 0..PROGRAMS_OF_EACH_KIND {
        let program = Program::random(2 * seed + u64::from(leaks), leaks);
        let recorded = program.run();
        let plain = recorded.judged(Guise::PLAIN);
        let guise = Guise {
            function: ["forward", "load_batch", "__call__", "restore", "call"][seed as usize % 5],
            seconds_per_alloc: [1e-8, 1e-5, 1.0, 600.0][seed as usize % 4],
            lines_descend: seed % 3 != 0,
        };
        let outcome = |usage: &Usage| {
            let bytes = |lines: &[Growth]| lines.iter().map(|line| line.grown_bytes).sum::<u64>();
            (verdict(usage), bytes(&usage.growth), bytes(&usage.possible_growth))
        };
        assert_eq!(outcome(&recorded.judged(guise)), outcome(&plain), "{program:?}");
        found[[Growing, Unsure, Steady].iter().position(|one| *one == verdict(&plain)).unwrap()].push(program);
    }
    println!("growing, unsure and steady: {:?}", found.each_ref().map(Vec::len));
    found
}

#[test]
fn no_leak_is_called_steady_under_any_name_or_speed_and_most_are_called_growing() {
    let [growing, unsure, steady] = by_verdict(true);
    assert!(steady.is_empty(), "{steady:#?}");
    assert!(growing.len() >= 3 * unsure.len(), "{unsure:#?}");
}

#[test]
fn at_most_one_sound_program_in_a_hundred_is_called_growing_and_most_are_called_steady() {
    let [growing, unsure, steady] = by_verdict(false);
    assert!(growing.len() as u64 <= PROGRAMS_OF_EACH_KIND / 100, "{growing:#?}");
    assert!(steady.len() >= 3 * unsure.len(), "{unsure:#?}");
}

#[test]
fn a_rate_is_for_each_step_or_else_for_each_pass() {
    let line = |rounds| judged(Program { rounds, leak: Some(Leak::Blocks), ..Program::PLAIN }).growth.remove(0);
    assert_eq!(line(Rounds::Steps).rate(), (MIB, "step"));
    assert_eq!(line(Rounds::Passes).rate(), (MIB, "pass"));
    assert_eq!(line(Rounds::Steps).grown_bytes, 100 * MIB);
}

#[test]
fn all_that_grew_is_counted_however_many_share_it() {
    for (leak, callers) in [(Leak::Callers, 7), (Leak::Callers, 100), (Leak::Lines, 40), (Leak::Lines, 100)] {
        let usage = judged(Program { leak: Some(leak), callers, ..Program::PLAIN });
        let grown_bytes: u64 = usage.growth.iter().map(|line| line.grown_bytes).sum();
        assert!((90 * MIB..=100 * MIB).contains(&grown_bytes), "{leak:?} of {callers}: {grown_bytes}");
    }
}

#[test]
fn a_leak_in_two_to_four_steps_is_unsure_and_in_five_it_is_growing() {
    for length in 2..=5 {
        let [sound, leaking] =
            [None, Some(Leak::Blocks)].map(|leak| judged(Program { length, leak, ..Program::PLAIN }));
        assert_eq!([verdict(&sound), verdict(&leaking)], [Steady, if length < 5 { Unsure } else { Growing }]);
    }
}

#[test]
fn a_late_leak_has_its_own_rate_and_start() {
    let line = judged(Program { length: 300, leak: Some(Leak::Late), ..Program::PLAIN }).growth.remove(0);
    // Loading takes 48 allocations, and each of the 200 steps before the leak takes 6.
    assert!(line.bytes_per_step == Some(MIB) && (line.since_s - 1.248).abs() < 0.05, "{line:?}");
}

#[test]
fn sound_habits_are_steady() {
    use Habit::*;
    for habit in [LongerInputs, VaryingInputs, RingBuffer, Epochs, Requests, ServerStart] {
        for seed in 0..10 {
            let program = Program { seed, habit, rounds: Rounds::Passes, ..Program::PLAIN };
            let usage = judged(program);
            assert_eq!(verdict(&usage), Steady, "{program:?} {:?}", usage.possible_growth);
        }
    }
}

#[test]
fn blocks_that_pile_up_are_unsure_until_something_shows_what_they_are() {
    let pile = |has_categories, category, later_rounds| {
        let mut recorder = Recorder::new(has_categories);
        for _ in 0..200 {
            recorder.alloc(&[1], category, MIB);
        }
        for _ in 0..later_rounds {
            let work = recorder.alloc(&[2], Category::Other, MIB);
            recorder.free([work]);
        }
        recorder.judged(Guise::PLAIN)
    };
    assert_eq!(uncertainty(&pile(false, Category::Other, 0)), Some(Uncertainty::MayBeLoading));
    assert_eq!(verdict(&pile(false, Category::Other, 10)), Steady);
    assert_eq!(verdict(&pile(true, Category::Parameters, 0)), Steady);
    assert_eq!(verdict(&pile(true, Category::Activations, 0)), Steady);
}
