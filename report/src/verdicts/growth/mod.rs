//! Finds the memory that outlives its round, round after round, in the histories of a layer's sites.

mod groups;
mod keepers;
mod lines;
mod rise;
mod rounds;
mod rules;
mod subject;
#[cfg(test)]
mod tests;

pub use keepers::{add_keepers, is_of_running_call, main_keeper};
pub use lines::{Lines, NOTABLE_BYTES};

use self::groups::{Judged, replaces_other_blocks, together};
use self::rise::Rise;
use self::rounds::{Period, Point, Rounds};
use self::rules::{Evidence, Verdict, ceiling};
use self::subject::{Kind, Subject};
use crate::format::{Layer, LayerHistory, Progress, Site, total};
use crate::sites::is_users;

/// What was measured of one process on one device, or of its host memory.
pub struct Measured<'a> {
    pub started_s: f64,
    pub sites: &'a [Site],
    pub histories: &'a [LayerHistory],
    /// The tracker could read the program's modules, so it has counted their passes.
    pub counts_passes: bool,
}

impl Measured<'_> {
    /// As of the failure at `failed_at`, or else as of the report.
    pub fn growth(&self, history: &LayerHistory, failed_at: Option<Progress>) -> Lines {
        let (start, end) = (Progress { at_s: self.started_s, ..Progress::default() }, failed_at.unwrap_or(history.now));
        let ends = &history.stretches[..history.stretches.iter().take_while(|to| to.allocs <= end.allocs).count()];
        let sites = history.sites.iter().map(|one| (one.site.and_then(|index| self.sites.get(index)), one));
        let stretches: Vec<(Option<&Site>, Vec<Point>)> = sites
            .filter(|(site, _)| !site.is_some_and(|site| self.is_cache_of_pool(site)))
            .map(|(site, one)| (site, rounds::points(one, start, ends)))
            .collect();

        let mut lines = Lines::default();
        let mut is_growing = vec![false; stretches.len()];
        for period in Period::all(start, ends, end) {
            let subject = |(site, points): &(_, Vec<Point>)| self.subject(*site, points, &period, failed_at.is_some());
            let subjects: Vec<Subject> = stretches.iter().map(subject).collect();
            let evidence = self.evidence(&period, &subjects, failed_at.is_some());
            let unjudged = subjects.iter().enumerate().filter(|(index, _)| !is_growing[*index]);
            let mut judged: Vec<Judged> = unjudged
                .map(|(index, subject)| Judged { members: vec![index], verdict: evidence.verdict(subject), sum: None })
                .collect();
            // Each caller of a line may keep too few blocks to show, and so may each of many lines.
            judged = together(judged, &subjects, &evidence, |one| one.stack.iter().find(|frame| is_users(frame)));
            if period.rounds != Rounds::Returns {
                judged = together(judged, &subjects, &evidence, |_| ());
            }
            if replaces_other_blocks(&judged, &subjects) {
                continue;
            }
            for one in &judged {
                let is_now_growing = matches!(one.verdict, Verdict::Growing(_));
                one.members.iter().for_each(|&index| is_growing[index] = is_now_growing);
                lines.add(&history.layer, one.subject(&subjects), &one.verdict);
            }
        }
        lines.largest_first()
    }

    /// A pool's cache follows what is in use, which the pool's own layer shows.
    fn is_cache_of_pool(&self, site: &Site) -> bool {
        let pool = site.library.as_deref().and_then(Layer::pooled_by).filter(|pool| *pool != site.layer);
        pool.is_some_and(|pool| self.histories.iter().any(|history| history.layer == pool))
    }

    fn subject<'a>(&self, site: Option<&'a Site>, stretches: &[Point], period: &Period, failed: bool) -> Subject<'a> {
        let mut points = period.by_round(stretches);
        let is_temporary = points[points.len() / 2..].iter().any(|point| point.floor_bytes == 0);
        rules::bridge_replacements(&mut points);
        if !failed {
            rules::undo_last_release(&mut points, period);
        }
        Subject {
            site,
            stack: site.map_or(&[], |site| &site.stack),
            kind: site.map_or(Kind::Other, |site| Kind::of(site, self.counts_passes)),
            points,
            is_temporary,
            earlier_ceiling_bytes: ceiling(&stretches[..period.stretches.start]),
            final_bytes: stretches.last().map_or(0, |point| point.last_bytes),
        }
    }

    fn evidence<'a>(&'a self, period: &'a Period, subjects: &'a [Subject], failed: bool) -> Evidence<'a> {
        let points = |subject: &'a Subject| &subject.points[..];
        let cache = |one: &Subject| Rise::of(period.rounds, &one.points).filter(|rise| one.is_decoders_cache(rise));
        let caches: Vec<Rise> = subjects.iter().filter_map(cache).collect();
        let inputs = subjects.iter().filter(|subject| subject.kind == Kind::Input).map(points);
        let temporaries: Vec<&[Point]> = subjects.iter().filter(|one| one.is_temporary).map(points).collect();
        Evidence {
            period,
            sites: self.sites,
            failed,
            inputs: rounds::sum(inputs),
            decoder_blocks: total(caches.iter().map(|rise| rise.points[rise.last()].floor_blocks)),
            decoder_gain_bytes: total(caches.iter().map(Rise::gain_bytes)),
            all_temporaries: rounds::sum(temporaries.iter().copied()),
            temporaries,
        }
    }
}
