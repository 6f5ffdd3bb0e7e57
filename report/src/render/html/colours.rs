//! Gives layers and categories the names of colours in `page.css`, in the order in which they are declared.

use crate::format::{Category, Layer, Open};

const POOL_COLOURS: usize = 6;

pub fn of_layer(layer: &Layer) -> String {
    match Layer::frameworks().position(|pool| pool == *layer) {
        Some(place) => format!("pool-{}", place % POOL_COLOURS),
        None if layer.is_programs() => by_name(layer.name()),
        None if *layer == Layer::DRIVER => "taken".into(),
        None if *layer == Layer::NVML => "whole".into(),
        None if *layer == Layer::MANAGED => "foreign".into(),
        None => "other".into(),
    }
}

/// One from a later version's report takes its colour from its name, so that it is the same throughout the page.
pub fn of_category(category: &Open<Category>) -> String {
    match Category::ALL.into_iter().position(|known| *category == known) {
        Some(place) => format!("category-{place}"),
        None => by_name(category.name()),
    }
}

fn by_name(name: &str) -> String {
    format!("pool-{}", name.bytes().map(usize::from).sum::<usize>() % POOL_COLOURS)
}
