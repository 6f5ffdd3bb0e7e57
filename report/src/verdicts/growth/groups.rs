//! Judges sites together: those that show too little alone, and those that take each other's place.

use std::collections::BTreeMap;

use super::rise::Rise;
use super::rules::{self, Evidence, Verdict};
use super::subject::{Kind, Subject};
use crate::format::{Uncertainty, total};

/// The verdict on one subject, or on the sum of several.
pub struct Judged<'a> {
    pub members: Vec<usize>,
    pub sum: Option<Subject<'a>>,
    pub verdict: Verdict,
}

impl<'a> Judged<'a> {
    pub fn subject<'b>(&'b self, subjects: &'b [Subject<'a>]) -> &'b Subject<'a> {
        self.sum.as_ref().unwrap_or(&subjects[self.members[0]])
    }
}

/// Judges the sum of those with the same `key`, in place of each.
pub fn together<'a, Key: Ord>(
    judged: Vec<Judged<'a>>,
    subjects: &[Subject<'a>],
    evidence: &Evidence,
    key: impl Fn(&Subject<'a>) -> Key,
) -> Vec<Judged<'a>> {
    let (mut result, mut groups) = (Vec::new(), BTreeMap::<Key, Vec<Judged>>::new());
    for one in judged {
        let subject = one.subject(subjects);
        let is_open = matches!(one.verdict, Verdict::Steady | Verdict::Unsure(_, Uncertainty::FewRounds));
        if is_open && subject.kind != Kind::Model && subject.only_rises() {
            groups.entry(key(subject)).or_default().push(one);
        } else {
            result.push(one);
        }
    }
    let as_one = |group: &[Judged]| {
        let members: Vec<usize> = group.iter().flat_map(|one| one.members.iter().copied()).collect();
        let sum =
            (group.len() > 1).then(|| Subject::sum(&members.iter().map(|&at| &subjects[at]).collect::<Vec<_>>()))?;
        Some(Judged { members, verdict: evidence.verdict(&sum), sum: Some(sum) })
    };
    // A buffer that has filled stays explained, unless it is one of many that fill one after another without end.
    let has_settled = |one: &Judged| {
        matches!(one.verdict, Verdict::Steady)
            && Rise::of(evidence.period.rounds, &one.subject(subjects).points).is_some()
    };
    for group in groups.into_values() {
        if let Some(all) = as_one(&group).filter(|all| matches!(all.verdict, Verdict::Growing(_))) {
            result.push(all);
            continue;
        }
        let (settled, open): (Vec<_>, Vec<_>) = group.into_iter().partition(has_settled);
        result.extend(as_one(&open).filter(|sum| !sum.verdict.shows_little()).map_or(open, |sum| vec![sum]));
        result.extend(settled);
    }
    result
}

/// Blocks that take the place of another line's, as in a conversion or a buffer that was filled elsewhere, add nothing.
pub fn replaces_other_blocks(judged: &[Judged], subjects: &[Subject]) -> bool {
    let rises = judged.iter().filter_map(|one| one.verdict.rise());
    let Some(largest) = rises.clone().max_by_key(|rise| rise.gain_bytes()) else { return false };
    let lost_bytes = total(subjects.iter().map(|subject| rules::lost_meanwhile(&subject.points, largest)));
    rules::makes_up_for(lost_bytes, total(rises.map(Rise::gain_bytes)))
}
