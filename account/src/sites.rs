//! Finds the row of a call site: by the stack's fingerprint if it has been seen, otherwise by naming its frames.

use core::sync::atomic::Ordering::Relaxed;

use gpualloc_stats::layout::{Id, Note, SiteRow};
use gpualloc_stats::write::Guard;

use super::book::{Book, State};
use super::{Layer, Tracker};
use crate::call::Call;
use crate::map::Map;
use crate::stack::{self, Wanted};

/// In a process. Later sites keep their library and lose their stack.
const MAX_SITES: usize = 16_384;
/// Each unload of a library changes the fingerprints, so old ones are dropped now and then.
const MAX_FINGERPRINTS: usize = 4 * MAX_SITES;

#[derive(Clone, Copy)]
pub struct Site {
    pub row: Id,
    pub library: Id,
}

pub struct Sites {
    by_fingerprint: Map<Site>,
    by_content: Map<Site>,
}

impl Sites {
    pub fn new(other: Site) -> Option<Self> {
        let mut by_content = Map::default();
        by_content.replace(content(Id::NONE, Id::NONE), other)?;
        Some(Self { by_fingerprint: Map::default(), by_content })
    }

    pub fn all(&self) -> impl Iterator<Item = Site> {
        self.by_content.values()
    }
}

fn content(library: Id, stack: Id) -> u64 {
    library.0 << 32 | stack.0
}

impl Tracker<'_> {
    /// Locks the book too, since the caller is about to change it.
    #[inline(always)]
    pub(super) fn site(&self, call: &Call, book: &'static Book, layer: Layer) -> (Site, Guard<'static, State>) {
        let wanted = Wanted { frames: self.process.stacks, library: !layer.is_framework() };
        let fingerprint = stack::fingerprint(call, self.thread, wanted);
        let state = book.state.lock();
        match fingerprint.and_then(|fingerprint| state.sites.by_fingerprint.get(fingerprint)) {
            Some(site) => (site, state),
            None => {
                drop(state);
                self.new_site(call, book, wanted)
            }
        }
    }

    #[cold]
    fn new_site(&self, call: &Call, book: &'static Book, wanted: Wanted) -> (Site, Guard<'static, State>) {
        let process = self.process;
        if wanted.frames {
            stack::python::detect(&process.segment);
        }
        let fingerprint = stack::fingerprint(call, self.thread, wanted);
        let room = process.sites.load(Relaxed) < MAX_SITES;
        if wanted.frames && !room {
            process.segment.note(Note::TooManySites, None);
        }
        let (library, stack) =
            stack::describe(call, self.thread, process, Wanted { frames: wanted.frames && room, ..wanted });

        let mut state = book.state.lock();
        let made = state.sites.by_content.get_or_make(content(library, stack), || {
            let row = process.segment.append(SiteRow { book: book.record, library, stack, ..Default::default() })?;
            process.sites.fetch_add(1, Relaxed);
            Some(Site { row, library })
        });
        let site = made.unwrap_or(Site { row: book.other_rows.site, library: Id::NONE });
        if state.sites.by_fingerprint.len() >= MAX_FINGERPRINTS {
            state.sites.by_fingerprint = Map::default();
        }
        if let Some(fingerprint) = fingerprint {
            state.sites.by_fingerprint.replace(fingerprint, site);
        }
        (site, state)
    }
}
