//! A counter set's sites, and the rows into which labels divide them. These are private copies of what the stats file has,
//! since the program can scribble on that.

use alloc::vec::Vec;

use gpualloc_stats::layout::{self, Id, Label, SiteRow};
use gpualloc_stats::write::StatsFile;

use crate::heap;
use crate::map::Map;
use crate::stretches::Extremes;

/// In a counter set. Later rows lose the module that they belong to.
const MAX_ROWS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SiteIndex(u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowIndex(pub u32);

#[derive(Clone, Copy, Default)]
pub struct Site {
    pub record: Id,
    pub library: Id,
    pub live_bytes: u64,
    pub live_blocks: u64,
    pub extremes: Extremes,
    /// Of the largest block that has had a shape.
    pub largest_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub record: Id,
    pub label: Label,
    pub site: SiteIndex,
}

#[derive(Default)]
pub struct Rows {
    counter_set: Id,
    sites: Vec<Site>,
    rows: Vec<Row>,
    by_content: Map<SiteIndex>,
    by_site_and_label: Map<RowIndex>,
}

impl Rows {
    /// For all that has no room of its own. It is made first, so that totals stay exact when room runs out.
    pub const OTHER: RowIndex = RowIndex(0);
    pub const OTHER_SITE: SiteIndex = SiteIndex(0);

    pub fn new(stats: &StatsFile, counter_set: Id) -> Option<Self> {
        let mut rows = Self { counter_set, ..Self::default() };
        let site = rows.find_or_add_site(stats, Id::NONE, Id::NONE)?;
        rows.add_row(stats, site, Label::NONE).map(|_| rows)
    }

    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    pub fn sites_mut(&mut self) -> &mut [Site] {
        &mut self.sites
    }

    /// The record of a row's site.
    pub fn site_of(&self, row: RowIndex) -> Option<Id> {
        Some(self.sites.get(self.row(row)?.site.0 as usize)?.record)
    }

    pub fn site_mut(&mut self, index: SiteIndex) -> Option<&mut Site> {
        self.sites.get_mut(index.0 as usize)
    }

    pub fn row(&self, index: RowIndex) -> Option<Row> {
        self.rows.get(index.0 as usize).copied()
    }

    pub fn find_or_add_site(&mut self, stats: &StatsFile, library: Id, stack: Id) -> Option<SiteIndex> {
        self.by_content.get_or_make(library.0 << 32 | stack.0, || {
            let record =
                stats.append(layout::Site { counter_set: self.counter_set, library, stack, ..Default::default() })?;
            heap::push(&mut self.sites, Site { record, library, ..Site::default() })?;
            Some(SiteIndex(self.sites.len() as u32 - 1))
        })
    }

    /// None if there is no room.
    pub fn find_or_add_row(&mut self, stats: &StatsFile, site: SiteIndex, label: Label) -> Option<RowIndex> {
        self.by_site_and_label.get(key(site, label)).or_else(|| self.add_row(stats, site, label))
    }

    #[cold]
    fn add_row(&mut self, stats: &StatsFile, site: SiteIndex, label: Label) -> Option<RowIndex> {
        if self.rows.len() >= MAX_ROWS && label.module() != Id::NONE {
            return self.find_or_add_row(stats, site, Label::new(Id::NONE, label.category()));
        }
        let record = stats.append(SiteRow { site: self.site_mut(site)?.record, label, ..Default::default() })?;
        let index = RowIndex(self.rows.len() as u32);
        heap::push(&mut self.rows, Row { record, label, site })?;
        self.by_site_and_label.replace(key(site, label), index).map(|_| index)
    }
}

fn key(site: SiteIndex, label: Label) -> u64 {
    label.word << 32 | u64::from(site.0)
}
