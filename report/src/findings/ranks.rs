//! Says which ranks hold memory on another's card, and from which line.

use super::finding::{Evidence, Finding, line_of};
use crate::format::{JoinedUsage, Report, total};
use crate::sites::{Holding, Label};
use crate::text::Size;
use crate::verdicts::{self, OffDevice};
use crate::wording::{self, Names};

pub(super) const REMEDY: &str = "`torch.load` puts tensors back on the card that saved them unless it is given `map_location`, \
    and `cuda` means `cuda:0` until `torch.cuda.set_device(local_rank)` is called.";

pub(super) fn off_device(report: &Report) -> Option<Finding> {
    let (names, guests) = (Names::of(report), verdicts::off_device(report));
    let OffDevice { joined: first, owner } = guests.first()?;
    let bytes = total(guests.iter().map(|guest| guest.joined.need_bytes()));
    let card = match guests.iter().all(|guest| guest.owner.id == owner.id) {
        true => format!("{}, which is {}'s card", names.device_of(*first), names.process(owner)),
        false => "other ranks' cards".to_owned(),
    };
    let who = if guests.len() == 1 { names.process(first.process) } else { wording::count(guests.len(), "rank") };
    let row = |OffDevice { joined, .. }: &OffDevice| {
        Evidence::new(
            joined.need_bytes(),
            names.usage(*joined),
            origin(*joined).map_or_else(String::new, |label| label.to_string()),
        )
    };
    Some(Finding {
        kind: "off-device",
        is_fault: true,
        title: format!("Off their own card: {who} held {} on {card}, besides a context each.", Size(bytes)),
        sentences: vec![REMEDY.to_owned()],
        evidence: Evidence::few(guests.iter().map(row), "rank"),
        line: origin(*first).as_ref().and_then(line_of),
        bytes,
    })
}

/// The line that held most at the peak.
pub(super) fn origin(joined: JoinedUsage) -> Option<Label> {
    let sites = joined.usage.sites_of(joined.usage.main_layer()?.0);
    let largest = Holding::of_sites(sites, |site| site.at_peak_bytes).into_iter().next();
    largest.map(|holding| holding.label).filter(|label| label.line.is_some())
}
