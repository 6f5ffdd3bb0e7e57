//! Finds an allocation's row: by its caller's fingerprint if that has been seen, otherwise by naming its frames.

use core::sync::atomic::Ordering::Relaxed;

use gpualloc_stats::layout::{Label, Note};
use gpualloc_stats::write::Guard;

use super::Tracker;
use crate::counter_set::{CounterSet, State};
use crate::map::Map;
use crate::rows::{RowIndex, Rows, SiteIndex};
use crate::{Caller, Wanted};

/// In a process. Later sites keep their library and lose their stack.
const MAX_SITES: usize = 16_384;
/// Each unload of a library changes the fingerprints, so old ones are dropped now and then.
const MAX_FINGERPRINTS: usize = 1 << 17;

type Locked = Guard<'static, State>;

impl Tracker<'_> {
    /// Locks the counter set too, since the event is about to change it.
    #[inline(always)]
    pub(super) fn row(
        &self,
        caller: &impl Caller,
        counter_set: &'static CounterSet,
        label: Label,
    ) -> (RowIndex, Locked) {
        let wanted = Wanted { frames: self.process.stacks, library: counter_set.wants_library };
        let fingerprint = caller.fingerprint(wanted);
        let state = counter_set.state.lock();
        match fingerprint.and_then(|fingerprint| state.row_by_fingerprint.get(fingerprint ^ label.word)) {
            Some(row) => (row, state),
            None => self.new_row(caller, counter_set, label, wanted, fingerprint, state),
        }
    }

    #[cold]
    fn new_row(
        &self,
        caller: &dyn Caller,
        counter_set: &'static CounterSet,
        label: Label,
        wanted: Wanted,
        fingerprint: Option<u64>,
        state: Locked,
    ) -> (RowIndex, Locked) {
        let (site, fingerprint, mut state) = match fingerprint.and_then(|known| state.site_by_fingerprint.get(known)) {
            Some(site) => (site, fingerprint, state),
            None => {
                drop(state);
                self.new_site(caller, counter_set, wanted)
            }
        };
        let row = state.row_of(self.process.stats, site, label).unwrap_or(Rows::OTHER);
        if state.row_by_fingerprint.len() >= MAX_FINGERPRINTS {
            (state.row_by_fingerprint, state.site_by_fingerprint) = (Map::default(), Map::default());
        }
        if let Some(fingerprint) = fingerprint {
            state.site_by_fingerprint.replace(fingerprint, site);
            state.row_by_fingerprint.replace(fingerprint ^ label.word, row);
        }
        (row, state)
    }

    fn new_site(
        &self,
        caller: &dyn Caller,
        counter_set: &'static CounterSet,
        wanted: Wanted,
    ) -> (SiteIndex, Option<u64>, Locked) {
        let process = self.process;
        let room = process.sites.load(Relaxed) < MAX_SITES;
        if wanted.frames && !room {
            process.stats.note(Note::TooManySites, None);
        }
        let found = caller.describe(&process.names, Wanted { frames: wanted.frames && room, ..wanted });
        // Describing can teach the caller more, such as that there is a Python, which changes its fingerprint.
        let fingerprint = caller.fingerprint(wanted);

        let mut state = counter_set.state.lock();
        let before = state.rows.sites().len();
        let site = state.rows.find_or_add_site(process.stats, found.library, found.stack);
        process.sites.fetch_add(state.rows.sites().len() - before, Relaxed);
        (site.unwrap_or(Rows::OTHER_SITE), fingerprint, state)
    }
}
