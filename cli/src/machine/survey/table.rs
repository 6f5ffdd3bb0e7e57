//! A survey for people.

use gpualloc_report::text::layout::{Cell, Layout, Tone};
use gpualloc_report::text::{Size, Style};
use gpualloc_report::wording::short_command;

use super::{Device, Survey};

pub const UNKNOWN: &str = "n/a";
pub const UNKNOWN_OWNER: &str = "(ended, or outside this container)";

/// While `watching`, it also has the time and the peaks.
pub fn render(survey: &Survey, style: Style, watching: bool) -> String {
    let mut layout = Layout::new(style);
    if watching {
        layout.say(0, Tone::Faint, survey.time);
    }
    if survey.simulated {
        layout.say(0, Tone::Caution, "These GPUs are simulated.");
    }
    if survey.devices.is_empty() {
        layout.say(0, Tone::Plain, "The NVIDIA driver is running, but finds no GPU.");
        return layout.finish();
    }
    cards(&mut layout, &survey.devices, watching, style.width.is_none_or(|width| width >= 100));
    for device in &survey.devices {
        if let Some(error) = &device.error {
            layout.say(0, Tone::Alarm, format_args!("GPU {}: {error}", device.label));
        }
    }
    processes(&mut layout, &survey.devices);
    links(&mut layout, &survey.devices);
    if watching {
        layout.gap();
    }
    layout.finish()
}

fn cards(layout: &mut Layout, devices: &[Device], watching: bool, wide: bool) {
    let claims = devices.iter().any(|device| device.claimed_bytes > Some(0));
    let bars = wide || !(claims || watching);
    let only = |shown: bool, cell: Cell| if shown { cell } else { Cell::default() };
    let mut rows = vec![vec![
        figure_title("GPU"),
        title("Name"),
        Cell::default(),
        figure_title("Used"),
        figure_title("Total"),
        only(watching, figure_title("Peak")),
        only(claims, figure_title("Claimed")),
        figure_title("Busy"),
    ]];
    rows.extend(devices.iter().map(|device| {
        let bar = match (&device.error, device.used_bytes.zip(device.total_bytes)) {
            (Some(_), _) => Cell::text("error").toned(Tone::Alarm),
            (None, Some((used, total))) => only(bars, Cell::bar(used, total)),
            (None, None) => Cell::default(),
        };
        vec![
            Cell::figure(&device.label),
            Cell::text(device.name.as_deref().unwrap_or(UNKNOWN)),
            bar,
            Cell::figure(size(device.used_bytes)),
            Cell::figure(size(device.total_bytes)),
            only(watching, Cell::figure(size(device.peak_used_bytes))),
            only(claims, Cell::figure(size(device.claimed_bytes))),
            Cell::figure(percent(device.utilization_percent)),
        ]
    }));
    layout.table(0, &rows);
}

fn processes(layout: &mut Layout, devices: &[Device]) {
    let mut rows =
        vec![vec![figure_title("GPU"), figure_title("PID"), title("User"), figure_title("Used"), title("Command")]];
    for device in devices {
        rows.extend(device.processes.iter().map(|process| {
            let command = match process.user {
                Some(_) => Cell::text(short_command(&process.words)),
                None => Cell::text(UNKNOWN_OWNER).toned(Tone::Faint),
            };
            vec![
                Cell::figure(&device.label),
                Cell::figure(process.pid),
                Cell::text(process.user.as_deref().unwrap_or(UNKNOWN)),
                Cell::figure(size(process.used_bytes)),
                command,
                Cell::figure(if process.tracked { "tracked" } else { "" }).toned(Tone::Good),
            ]
        }));
    }
    if rows.len() > 1 {
        layout.gap();
        layout.table(0, &rows);
    }
}

fn links(layout: &mut Layout, devices: &[Device]) {
    let rate = |bytes: Option<u64>| Cell::figure(bytes.map_or(UNKNOWN.to_owned(), |n| format!("{}/s", Size(n))));
    let mut rows = vec![["GPU", "NVLink", "Receiving", "Sending"].map(figure_title).to_vec()];
    for device in devices {
        let Some(links) = &device.nvlink else { return };
        let label = || Cell::figure(&device.label);
        rows.extend(
            links
                .iter()
                .map(|at| vec![label(), Cell::figure(at.link), rate(at.rx_bytes_per_s), rate(at.tx_bytes_per_s)]),
        );
        if links.is_empty() {
            rows.push(vec![label(), Cell::figure("none"), rate(None), rate(None)]);
        }
    }
    layout.gap();
    layout.table(0, &rows);
}

pub fn size(bytes: Option<u64>) -> String {
    bytes.map_or(UNKNOWN.to_owned(), |bytes| Size(bytes).to_string())
}

pub fn percent(value: Option<u32>) -> String {
    value.map_or(UNKNOWN.to_owned(), |value| format!("{value}%"))
}

fn title(text: &str) -> Cell {
    Cell::text(text).toned(Tone::Strong)
}

fn figure_title(text: &str) -> Cell {
    Cell::figure(text).toned(Tone::Strong)
}
