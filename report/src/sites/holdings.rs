//! Call sites as people think of them: one for each line of their own code, however it was reached.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Label, Namesakes};
use crate::format::{Frame, Holder, Site};

pub struct Holding {
    pub label: Label,
    pub bytes: u64,
    /// Over the whole run, where known.
    pub allocs: Option<u64>,
    /// Where within the packages that this line called, largest first. One line such as `trainer.train()` can hold
    /// everything, and then these say more.
    pub inside: Vec<(Label, u64)>,
}

impl Holding {
    /// Largest first, without those that hold nothing.
    pub fn of_sites<'a>(sites: impl IntoIterator<Item = &'a Site>, bytes: impl Fn(&Site) -> u64) -> Vec<Self> {
        let mut groups = Groups::default();
        for site in sites {
            groups.add(&site.stack, site.library.as_deref(), bytes(site), Some(site.allocs));
        }
        groups.into_holdings()
    }

    pub fn of_holders(holders: &[Holder]) -> Vec<Self> {
        let mut groups = Groups::default();
        holders.iter().for_each(|holder| groups.add(&holder.stack, None, holder.live_bytes, None));
        groups.into_holdings()
    }
}

#[derive(Default)]
struct Groups(BTreeMap<Label, Group>);

#[derive(Default)]
struct Group {
    bytes: u64,
    allocs: Option<u64>,
    inside: BTreeMap<Label, u64>,
}

impl Groups {
    fn add(&mut self, stack: &[Frame], library: Option<&str>, bytes: u64, allocs: Option<u64>) {
        let label = Label::of(stack, library);
        let inside = (bytes > 0).then(|| Label::beneath(stack, library)).flatten();
        let group = self.0.entry(label).or_default();
        group.bytes = group.bytes.saturating_add(bytes);
        group.allocs = allocs.map(|allocs| allocs.saturating_add(group.allocs.unwrap_or(0)));
        if let Some(inside) = inside {
            let sum = group.inside.entry(inside).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }

    fn into_holdings(self) -> Vec<Holding> {
        let (mut holdings, namesakes) = (Vec::new(), Namesakes::among(self.0.keys()));
        for (mut label, Group { bytes, allocs, inside }) in self.0.into_iter().filter(|(_, group)| group.bytes > 0) {
            let mut inside: Vec<_> = inside.into_iter().collect();
            inside.sort_by_key(|(_, bytes)| Reverse(*bytes));
            namesakes.rename(&mut label);
            holdings.push(Holding { label, bytes, allocs, inside });
        }
        holdings.sort_by_key(|holding| Reverse(holding.bytes));
        holdings
    }
}
