//! Which cards a process sees, and in what order.

use std::env;

use gpualloc_sim_machine::{Card, Faults, Machine};

pub fn cards(machine: &Machine, faults: &Faults) -> Vec<Card> {
    let mut all = machine.cards_and_instances(faults);
    all.retain(|card| !faults.has("lost", card.index));
    let mut ordered: Vec<Card> = all.iter().copied().filter(|card| card.instance.is_none()).collect();
    if faults.has("reversed", 0) && env::var_os("CUDA_DEVICE_ORDER").is_none_or(|order| order != "PCI_BUS_ID") {
        ordered.reverse();
    }
    let named = |entry: &str| {
        if let Ok(ordinal) = entry.parse::<usize>() {
            return ordered.get(ordinal).copied();
        }
        let mut matching = all.iter().filter(|&&card| entry.len() > 4 && machine.uuid_text(card).starts_with(entry));
        matching.next().copied().filter(|_| matching.next().is_none())
    };
    let chosen: Vec<Card> = match env::var_os("CUDA_VISIBLE_DEVICES") {
        Some(mask) => mask.to_string_lossy().split(',').map_while(|entry| named(entry.trim())).collect(),
        None => ordered,
    };
    if (1..chosen.len()).any(|at| chosen[..at].contains(&chosen[at])) {
        return Vec::new();
    }
    // A process that can see a MIG instance sees that one alone.
    match chosen.iter().find(|card| faults.instances(card.index) > 0) {
        Some(&card) => vec![Card { instance: card.instance.or(Some(0)), ..card }],
        None => chosen,
    }
}
