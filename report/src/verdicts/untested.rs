//! Names a framework whose release gpualloc was not tested with.

use std::ops::RangeInclusive;

use crate::format::{Layer, Process, Release, Warning, WarningCode};

/// The oldest and the newest that `tests/requirements` pins.
const TESTED: [(Layer, RangeInclusive<Release>); 2] = [
    (Layer::TORCH, Release { major: 2, minor: 6 }..=Release { major: 2, minor: 16 }),
    (Layer::JAX, Release { major: 0, minor: 4 }..=Release { major: 0, minor: 12 }),
];

pub(super) fn warnings(process: &Process) -> impl Iterator<Item = Warning> {
    TESTED.into_iter().filter_map(|(layer, tested)| {
        let version = process.devices.iter().find_map(|usage| usage.version_of(&layer))?;
        if Release::parse(version).is_some_and(|release| tested.contains(&release)) {
            return None;
        }
        let message = format!(
            "{} {version} is not among the releases that this gpualloc knows ({} to {}), so the {layer} layer may be \
             wrong or miss a failure, and advice may not apply; driver does not depend on it",
            layer.owner(),
            tested.start(),
            tested.end()
        );
        Some(Warning { process: Some(process.id.clone()), ..Warning::new(WarningCode::UntestedVersion, message) })
    })
}
