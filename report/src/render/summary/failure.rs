//! The account of an out-of-memory failure.

use super::{finding, holdings, keepers};
use crate::findings::OutOfMemory;
use crate::sites::{Holding, Label};
use crate::text::Size;
use crate::text::layout::{Cell, Layout, Tone};

const MOST_FRAMES: usize = 5;
const MOST_KEEPERS: usize = 6;

pub fn write(layout: &mut Layout, out_of_memory: &OutOfMemory) {
    let failure = out_of_memory.failure;
    let asker = Label::trail(&failure.stack);
    layout.gap();
    if out_of_memory.survived {
        let place = if asker.is_empty() { String::new() } else { format!(" at {}", Label::of(&failure.stack, None)) };
        layout.say(0, Tone::Caution, format_args!("{}{place}", out_of_memory.headline()));
        return;
    }
    layout.say(0, Tone::Alarm, out_of_memory.headline());
    if let Some(explanation) = out_of_memory.explanation() {
        finding::write(layout, 2, Tone::Strong, &explanation);
    }
    if let Some(search) = &failure.search {
        layout.gap();
        layout.say(2, Tone::Strong, if search.cut_short { "Kept by (the search was cut short)" } else { "Kept by" });
        layout.table(
            4,
            &keepers::table(search, &out_of_memory.joined.usage.sites, MOST_KEEPERS, failure.live_bytes / 100),
        );
    }
    layout.gap();
    layout.say(2, Tone::Strong, "The card at that moment");
    let capacity_bytes = out_of_memory.joined.capacity_bytes();
    let mut rows = Vec::new();
    for (name, bytes) in out_of_memory.state() {
        let bar = capacity_bytes.map(|capacity_bytes| Cell::bar(bytes, capacity_bytes));
        let scale = capacity_bytes.filter(|_| rows.is_empty()).map(|bytes| format!("of {}", Size(bytes)));
        let scale = Cell::figure(scale.unwrap_or_default()).toned(Tone::Faint);
        rows.push(vec![Cell::text(name), Cell::size(bytes), bar.unwrap_or_default(), scale]);
    }
    layout.table(4, &rows);
    let categories = out_of_memory.categories();
    if !categories.is_empty() {
        layout.gap();
        layout.say(2, Tone::Strong, "In use at that moment");
        let rows = categories.into_iter().map(|(name, bytes)| vec![Cell::size(bytes), Cell::text(name)]);
        layout.table(4, &rows.collect::<Vec<_>>());
    }
    if !asker.is_empty() {
        layout.gap();
        layout.say(2, Tone::Strong, "Asked for at");
        let rows =
            asker.iter().take(MOST_FRAMES).map(|label| vec![Cell::text(label.place()), Cell::text(label.detail())]);
        layout.table(4, &rows.collect::<Vec<_>>());
    }
    if failure.holders.iter().any(|holder| !holder.stack.is_empty()) {
        layout.gap();
        layout.say(2, Tone::Strong, "Largest holders at that moment");
        holdings::write(layout, 4, &Holding::of_holders(&failure.holders));
    }
}
