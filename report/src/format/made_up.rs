//! Parts of reports for unit tests.

use super::{Category, Failure, Frame, Keeper, KeeperKind, Kept, KeptSite, Layer, Occasion, Search, Site};

/// A user's stack through these lines, given outermost first.
pub fn stack(lines: &[u32]) -> Vec<Frame> {
    let frame = |&line| Frame { file: Some("train.py".into()), line: Some(line), ..Frame::default() };
    lines.iter().rev().map(frame).collect()
}

pub fn site(stack: Vec<Frame>, category: Option<Category>) -> Site {
    Site { layer: Layer::TORCH, stack, category: category.map(Into::into), ..Site::default() }
}

pub fn failure(requested_bytes: u64, live_bytes: u64) -> Failure {
    Failure { layer: Layer::TORCH, requested_bytes, live_bytes, at_s: 1.0, ..Failure::default() }
}

/// Two blocks of the first site.
pub fn kept(path: &str, kind: KeeperKind, live_bytes: u64) -> Kept {
    Kept {
        keeper: Keeper {
            path: Some(path.into()),
            function: None,
            package: None,
            kind: kind.into(),
            live_bytes,
            live_blocks: 2,
            cycle: None,
        },
        is_model: false,
        is_optimizer: false,
        sites: vec![KeptSite { live_bytes, live_blocks: 2, ..KeptSite::default() }],
        earlier_step_bytes: 0,
        unused_gradient_bytes: 0,
        unviewed_bytes: 0,
        copy: None,
    }
}

pub fn search(found: Vec<Kept>) -> Search {
    Search {
        layer: Layer::TORCH,
        occasion: Occasion::Failure.into(),
        at_s: 1.0,
        took_s: 0.0,
        steps: 0,
        objects: 0,
        cut_short: false,
        has_optimizer: false,
        has_trainable_input: false,
        found,
    }
}
