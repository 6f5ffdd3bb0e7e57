//! A diagnosis for people.

use gpualloc_report::text::Style;
use gpualloc_report::text::layout::{Cell, Layout, Tone};

use super::diagnosis::{Check, Diagnosis, Verdict};

pub fn render(diagnosis: &Diagnosis, style: Style) -> String {
    let mut layout = Layout::new(style);
    let Some(version) = diagnosis.cuda_version.filter(|_| !diagnosis.checks.is_empty()) else { return layout.finish() };
    let driver = if diagnosis.simulated { "simulated driver" } else { "driver" };
    let names: String = diagnosis.devices.iter().map(|device| format!(", {}", device.name)).collect();
    layout.say(0, Tone::Strong, format_args!("CUDA {}.{} {driver}{names}", version / 1000, version % 1000 / 10));
    layout.gap();

    let titles = ["Memory", "Route"].map(Cell::text).into_iter();
    let titles = titles.chain(["asked", "counted", "CUDA", "NVML"].map(Cell::figure));
    let titles = titles.map(|title| title.toned(Tone::Faint)).collect();
    layout.table(0, &std::iter::once(titles).chain(diagnosis.checks.iter().map(row)).collect::<Vec<_>>());
    layout.gap();
    for check in &diagnosis.checks {
        if let Some(note) = &check.note {
            layout.say(0, Tone::Plain, format_args!("{} by {}: {note}.", memory(check), check.route));
        }
    }
    layout.gap();

    let (passed, failed) = (diagnosis.count(Verdict::Ok), diagnosis.count(Verdict::Failed));
    let place = if diagnosis.simulated { "on the simulated machine, which says nothing of a real one" } else { "here" };
    if diagnosis.ok {
        layout.say(0, Tone::Good, format_args!("All {passed} checks passed: tracking works {place}."));
    } else if failed > 0 {
        let advice = "Please report it, with the output of `gpualloc doctor --json`";
        let made = passed + failed;
        layout.say(
            0,
            Tone::Alarm,
            format_args!("{failed} of {made} checks failed: figures may be wrong {place}. {advice}."),
        );
    }
    layout.finish()
}

fn memory(check: &Check) -> String {
    if check.ordinal == 0 { check.memory.clone() } else { format!("{} on cuda:{}", check.memory, check.ordinal) }
}

fn row(check: &Check) -> Vec<Cell> {
    let sizes = [Some(check.asked_bytes), check.counted_bytes, check.cuda_bytes, check.nvml_bytes];
    let verdict = match check.verdict {
        Verdict::Ok => Cell::text("ok").toned(Tone::Good),
        Verdict::Skipped => Cell::text("skipped").toned(Tone::Caution),
        Verdict::Failed => Cell::text("FAILED").toned(Tone::Alarm),
    };
    let sizes = sizes.map(|bytes| bytes.map_or(Cell::figure("n/a"), Cell::size));
    [Cell::text(memory(check)), Cell::text(&check.route)].into_iter().chain(sizes).chain([verdict]).collect()
}
