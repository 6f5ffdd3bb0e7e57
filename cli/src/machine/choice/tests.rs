//! The decisions that the simulated machine cannot set up, or that take too many runs to see.

use gpualloc_report::Uuid;

use super::availability::Availability;
use super::plan::{Request, Strategy};
use crate::machine::nvml::{Card, GpuProcess, Sharing};
use crate::machine::queue::{Demand, Entry, Record, Share, Stage, Tick};
use crate::units::Need;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const NO_SUCH_PID: u32 = 9_000_000;

fn card(index: u32, used_bytes: u64) -> Card {
    Card {
        index: Some(index),
        uuid: Some(Uuid(format!("GPU-{index}"))),
        total_bytes: Some(16 * GIB),
        used_bytes: Some(used_bytes),
        free_bytes: Some(16 * GIB - used_bytes),
        processes_known: true,
        ..Card::default()
    }
}

fn with_process(card: Card, used_bytes: u64, compute: bool) -> Card {
    Card { processes: vec![GpuProcess { pid: NO_SUCH_PID, used_bytes: Some(used_bytes), compute }], ..card }
}

fn request(need_bytes: Option<u64>, waits: bool) -> Request {
    let demand = Demand { gpus: 1, need: need_bytes.map(Need::Bytes), max_used_bytes: None };
    Request { demand, strategy: Strategy::Greedy, waits, mask: None, simulated: false }
}

fn chosen(request: &Request, cards: &[Card], entries: &[Entry], random: &mut fastrand::Rng) -> Option<u32> {
    let candidates = request.candidates(cards).ok()?;
    let availabilities: Vec<_> =
        candidates.iter().map(|card| Availability::of(card, cards, entries, Tick::now())).collect();
    request.choose(&availabilities, random)?[0].index
}

fn first(request: &Request, cards: &[Card], entries: &[Entry]) -> Option<u32> {
    chosen(request, cards, entries, &mut fastrand::Rng::with_seed(0))
}

#[test]
fn random_weighs_a_card_by_one_over_its_use_plus_200_mib() {
    let cards = [card(0, 0), card(1, 200 * MIB), card(2, 600 * MIB)];
    let request = Request { strategy: Strategy::Random, ..request(None, false) };
    let (mut random, mut counts) = (fastrand::Rng::with_seed(1), [0u32; 3]);
    for _ in 0..7000 {
        counts[chosen(&request, &cards, &[], &mut random).unwrap() as usize] += 1;
    }
    assert!(
        counts.iter().zip([4000, 2000, 1000]).all(|(count, expected)| count.abs_diff(expected) < 150),
        "{counts:?}"
    );
}

#[test]
fn a_card_that_would_refuse_a_context_is_not_chosen() {
    let exclusive = Card { sharing: Sharing::OneProcess, ..card(1, MIB) };
    let mut cards = [Card { sharing: Sharing::Nobody, ..card(0, 0) }, exclusive, card(2, 9 * GIB)];
    assert_eq!(first(&request(None, false), &cards, &[]), Some(1));
    cards[1] = with_process(cards[1].clone(), MIB, true);
    assert_eq!(first(&request(None, false), &cards, &[]), Some(2));
}

#[test]
fn a_display_server_leaves_a_card_idle_and_an_unknown_process_list_does_not() {
    let unlisted = Card { processes_known: false, ..card(0, MIB) };
    assert_eq!(first(&request(None, true), &[unlisted, with_process(card(1, GIB), GIB, false)], &[]), Some(1));
}

#[test]
fn a_claim_holds_whenever_its_job_frees_or_allocates_during_a_reading() {
    let moments = [0, 9 * GIB];
    for (said, listed, used) in moments.iter().flat_map(|&a| moments.map(|b| moments.map(|c| (a, b, c)))).flatten() {
        let cards = [with_process(card(0, used), listed, true)];
        let share = Share {
            uuid: Uuid("GPU-0".into()),
            need_bytes: Some(10 * GIB),
            used_bytes: said,
            seen: vec![(NO_SUCH_PID, said)],
            started: true,
        };
        let arriving = Record::arriving(String::new(), request(Some(10 * GIB), false).demand);
        let record = Record { pid: NO_SUCH_PID + 1, stage: Stage::Holding, shares: vec![share], ..arriving };
        let entries = [Entry { file_name: String::new(), uid: 0, record, stopped: false }];
        assert_eq!(first(&request(Some(6 * GIB + 1), false), &cards, &entries), None, "{said} {listed} {used}");
        if said == listed && listed == used {
            assert_eq!(first(&request(Some(6 * GIB), false), &cards, &entries), Some(0));
        }
    }
}
