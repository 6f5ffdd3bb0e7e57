//! `report --by`: one breakdown in full, for each process on each device.

use std::cmp::Reverse;
use std::str::FromStr;

use super::{categories, holdings, keepers};
use crate::contents::{self, Branch};
use crate::findings::keepers::{latest_searches, moment};
use crate::format::{JoinedUsage, Layer, Report, total};
use crate::sites::Holding;
use crate::text::layout::{Cell, Layout, Tone};
use crate::text::{Size, Style};
use crate::wording::{self, Names};

const NO_CATEGORIES: &str = "They are recorded for PyTorch and ggml, unless `run` has --no-categories or --no-stacks.";
const NO_SEARCH: &str = "One runs for PyTorch and JAX after the first step or pass, and at a failure, unless `run` \
    has --no-keepers, --no-categories or --no-stacks. It needs a Python with the GIL, from 3.9 to 3.15, and not 3.11.0.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Category,
    Module,
    Line,
    Thread,
    Keeper,
}

impl By {
    pub const NAMES: [&str; 5] = ["category", "module", "line", "thread", "keeper"];
}

impl FromStr for By {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "category" | "categories" => Ok(Self::Category),
            "module" | "modules" => Ok(Self::Module),
            "line" | "lines" | "site" | "sites" => Ok(Self::Line),
            "thread" | "threads" => Ok(Self::Thread),
            "keeper" | "keepers" | "variable" | "variables" => Ok(Self::Keeper),
            _ => Err(format!("use one of {}", Self::NAMES.join(", "))),
        }
    }
}

/// Each table has at most `most` rows, and then one for the rest.
pub fn render_by(report: &Report, by: By, most: usize, style: Style) -> String {
    let mut layout = Layout::new(style);
    super::header(&mut layout, report);
    for joined in report.usages_by_need() {
        let Some((main, _)) = joined.usage.main_layer() else { continue };
        let owner = wording::capitalized(&Names::of(report).usage(joined));
        if by == By::Keeper {
            by_keeper(&mut layout, joined, &owner, most);
            continue;
        }
        let has_outside = by != By::Module && joined.usage.outside_pools_bytes().is_some();
        let mut layers: Vec<&Layer> = [main].into_iter().chain(has_outside.then_some(&Layer::DRIVER)).collect();
        layers.sort_by_key(|layer| Some(*layer) != joined.usage.explained_layer());
        layers.into_iter().for_each(|layer| of_layer(&mut layout, joined, &owner, layer, by, most));
    }
    layout.finish()
}

fn of_layer(layout: &mut Layout, joined: JoinedUsage, owner: &str, layer: &Layer, by: By, most: usize) {
    let Some(counter) = joined.usage.layers.get(layer) else { return };
    let moment = wording::peak_moment_clause(joined, layer);
    let peak = wording::peak(joined.usage, layer, counter);
    layout.gap();
    layout.say(0, Tone::Strong, format_args!("{owner}: {layer} peaked at {peak}{moment}"));
    let rows = match by {
        By::Category => by_category(joined, layer, most),
        By::Module => by_module(joined, layer, most),
        By::Line => by_line(joined, layer, most),
        By::Thread | By::Keeper => by_thread(joined, layer, most),
    };
    match rows {
        Ok(rows) => layout.table(2, &rows),
        Err(absence) => layout.say(2, Tone::Plain, absence),
    }
    if matches!(by, By::Category | By::Module) && joined.usage.categories_of(layer).any(|one| !one.exact) {
        layout.say(2, Tone::Caution, "The total is exact, but some blocks' categories are guesses.");
    }
}

fn by_keeper(layout: &mut Layout, joined: JoinedUsage, owner: &str, most: usize) {
    let searches = latest_searches(joined.usage);
    if searches.is_empty() {
        layout.gap();
        layout.say(0, Tone::Plain, format_args!("{owner}: there has been no search for keepers. {NO_SEARCH}"));
    }
    for search in searches {
        let size = Size(total(search.found.iter().map(|kept| kept.keeper.live_bytes)));
        layout.gap();
        layout.say(
            0,
            Tone::Strong,
            format_args!("{owner}: what kept the {size} in {} {}", search.layer, moment(search)),
        );
        layout.table(2, &keepers::table(search, &joined.usage.sites, most, 0));
    }
}

/// Or a sentence that says why there are none.
type Rows = Result<Vec<Vec<Cell>>, String>;

fn faint(cells: impl IntoIterator<Item = Cell>) -> Vec<Cell> {
    cells.into_iter().map(|cell| cell.toned(Tone::Faint)).collect()
}

fn live_heading(joined: JoinedUsage) -> Cell {
    Cell::figure(if joined.process.running { "now" } else { "at the end" })
}

fn by_category(joined: JoinedUsage, layer: &Layer, most: usize) -> Rows {
    let all = categories::largest_first(joined, layer);
    if all.is_empty() {
        return Err(format!("It has no categories. {NO_CATEGORIES}"));
    }
    let figures = |at_peak_bytes: u64, live_bytes: u64| {
        let percent = at_peak_bytes as f64 / joined.usage.peak_bytes(layer).max(1) as f64 * 100.0;
        vec![Cell::size(at_peak_bytes), Cell::figure(format_args!("{percent:.1}%")), Cell::size(live_bytes)]
    };
    let (shown, rest) = all.split_at(most.min(all.len()));
    let mut rows = vec![faint([Cell::figure("at the peak"), Cell::default(), live_heading(joined)])];
    for one in shown {
        let remark = Cell::text(contents::remark(joined.usage, one).unwrap_or_default()).toned(Tone::Faint);
        rows.push([figures(one.at_peak_bytes, one.live_bytes), vec![Cell::text(&one.name), remark]].concat());
    }
    if !rest.is_empty() {
        let sums =
            figures(total(rest.iter().map(|one| one.at_peak_bytes)), total(rest.iter().map(|one| one.live_bytes)));
        rows.push(faint(sums.into_iter().chain([Cell::text(format_args!("{} more", rest.len()))])));
    }
    Ok(rows)
}

/// A tree, in which each module's figures include its children's.
fn by_module(joined: JoinedUsage, layer: &Layer, most: usize) -> Rows {
    const MOST_COLUMNS: usize = 4;
    let root = contents::branches(&joined.usage.modules);
    match joined.usage.categories_of(layer).next() {
        None => return Err(format!("It has no modules. {NO_CATEGORIES}")),
        Some(_) if joined.process.folded => return Err("It was folded to save room, and has lost its modules.".into()),
        Some(_) if root.bytes() == 0 => return Err("No module held anything then.".into()),
        Some(_) => {}
    }
    let mut columns: Vec<_> = root.at_peak_bytes.iter().filter(|(_, bytes)| **bytes >= root.bytes() / 100).collect();
    columns.sort_by_key(|(_, bytes)| Reverse(**bytes));
    columns.truncate(MOST_COLUMNS);

    let mut tree = Vec::new();
    flatten(&root, 0, &mut tree);
    // No child is larger than its parent or comes before it, so the largest rows still make a tree.
    let mut kept: Vec<usize> = (0..tree.len()).collect();
    kept.sort_by_cached_key(|&index| Reverse(tree[index].1.bytes()));
    kept.truncate(most.saturating_add(1));
    kept.sort();

    let heads = columns.iter().map(|(name, _)| Cell::figure(name));
    let mut rows =
        vec![faint([Cell::figure("at the peak"), Cell::text("module, with its children")].into_iter().chain(heads))];
    for (depth, branch) in kept.iter().map(|&index| tree[index]) {
        let name = format!("{}{} {}", "  ".repeat(depth), branch.path, branch.class());
        let name = if depth == 0 { format!("all modules {}", branch.class()) } else { name };
        let parts = columns
            .iter()
            .map(|(name, _)| branch.at_peak_bytes.get(name).map_or(Cell::figure("-"), |bytes| Cell::size(*bytes)));
        rows.push([Cell::size(branch.bytes()), Cell::text(name.trim_end())].into_iter().chain(parts).collect());
    }
    if tree.len() > kept.len() {
        rows.push(faint([
            Cell::default(),
            Cell::text(format_args!("  {} more, none larger", tree.len() - kept.len())),
        ]));
    }
    let outside_bytes = joined.usage.peak_bytes(layer).saturating_sub(root.bytes());
    rows.extend((outside_bytes > 0).then(|| vec![Cell::size(outside_bytes), Cell::text("in no module")]));
    Ok(rows)
}

/// Parents first, each with its depth. One that only wraps another says nothing that the other's path does not.
fn flatten<'a>(branch: &'a Branch<'a>, depth: usize, tree: &mut Vec<(usize, &'a Branch<'a>)>) {
    let is_shown = depth == 0 || !branch.only_wraps();
    tree.extend(is_shown.then_some((depth, branch)));
    branch.children.iter().for_each(|child| flatten(child, depth + usize::from(is_shown), tree));
}

fn by_line(joined: JoinedUsage, layer: &Layer, most: usize) -> Rows {
    let all = Holding::of_sites(joined.usage.sites_of(layer), |site| site.at_peak_bytes);
    if all.is_empty() {
        return Err("It has no call sites.".into());
    }
    Ok(holdings::rows(&all, most, |_| most))
}

fn by_thread(joined: JoinedUsage, layer: &Layer, most: usize) -> Rows {
    let threads = joined.usage.threads_by_peak(layer);
    if threads.is_empty() {
        return Err("It has no figures by thread.".into());
    }
    let mut rows = vec![faint([Cell::figure("own peak"), live_heading(joined), Cell::figure("tid")])];
    rows.extend(threads.iter().take(most).map(|(thread, counter)| {
        let tid = Cell::figure(thread.tid.map_or_else(String::new, |tid| tid.to_string()));
        vec![Cell::size(counter.peak_bytes), Cell::size(counter.live_bytes), tid, Cell::text(&thread.name)]
    }));
    if let Some((_, next)) = threads.get(most) {
        let words = format!("{} more, none above {}", threads.len() - most, Size(next.peak_bytes));
        rows.push(faint([Cell::default(), Cell::default(), Cell::default(), Cell::text(words)]));
    }
    Ok(rows)
}
