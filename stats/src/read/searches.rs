//! Decodes a search for keepers.

use std::io::Result;
use std::sync::Arc;

use super::image::{Image, Source, read};
use super::names::{Names, string};
use super::snapshot::{Code, Stack};
use crate::layout::{self, Header, Id, KeeperShare, MAX_KEEPER_SHARES, MAX_KEEPERS, Record, words};

#[derive(Clone, Debug)]
pub struct Search {
    pub record: layout::Search,
    pub keepers: Vec<Keeper>,
}

#[derive(Clone, Debug)]
pub struct Keeper {
    pub record: layout::Keeper,
    pub path: String,
    pub function: Option<Arc<Code>>,
    pub copy_of: String,
    /// The program has used this copy of weights, before the search or since.
    pub is_used_copy: bool,
    pub sites: Vec<KeptSite>,
}

#[derive(Clone, Debug)]
pub struct KeptSite {
    pub record: KeeperShare,
    pub stack: Stack,
    /// A backward pass has run what this site made in the same mode, before the search or since.
    pub run_backward: bool,
}

pub fn search(image: &Image, names: &mut Names, id: Id) -> Result<Search> {
    let (record, header): (layout::Search, Header) = (image.record(id)?, image.header()?);
    let (mut keepers, mut at) = (Vec::new(), id.word() + layout::Search::TAIL);
    for _ in 0..record.keepers.min(MAX_KEEPERS as u64) {
        let record: layout::Keeper = read(image, at)?;
        keepers.push(Keeper {
            record,
            path: string(image, record.path)?,
            function: (record.function != Id::NONE).then(|| names.code(record.function)).transpose()?,
            copy_of: string(image, record.copy_of)?,
            is_used_copy: header.used_copies.contains(&record.path),
            sites: Vec::new(),
        });
        at += words::<layout::Keeper>();
    }
    for index in 0..record.shares.min(MAX_KEEPER_SHARES as u64) as usize {
        let record: KeeperShare = read(image, at + index * words::<KeeperShare>())?;
        let stack = image.record::<layout::Site>(record.site)?.stack;
        let marks = image.record::<layout::Stack>(stack).unwrap_or_default().run_backward;
        let run_backward = marks[usize::from(record.in_eval != 0)] != 0;
        if let Some(keeper) = keepers.get_mut(record.keeper as usize) {
            keeper.sites.push(KeptSite { record, stack: names.stack(stack)?, run_backward });
        }
    }
    Ok(Search { record, keepers })
}
