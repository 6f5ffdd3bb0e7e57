//! A survey for a spreadsheet: a row for each process, or for a card that has none, and one for each link.

use anyhow::Result;
use csv::{QuoteStyle, WriterBuilder};
use gpualloc_report::text::printable;

use super::{Device, Link, Occupant, Survey};

type Fields = Vec<(&'static str, String)>;

pub fn render(survey: &Survey, with_links: bool, with_header: bool) -> Result<String> {
    let row = |device: &Device, process: Option<&Occupant>, link: Option<&Link>| {
        let links = if with_links { link_fields(link) } else { Vec::new() };
        [device_fields(survey, device), process_fields(process), links].concat()
    };
    let mut text = String::new();
    if with_header {
        let names: Vec<_> = row(&Device::default(), None, None).into_iter().map(|(name, _)| name).collect();
        text = names.join(",") + "\n";
    }
    // All text is quoted, or a spreadsheet that splits at semicolons would find cells inside a command.
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
    for device in &survey.devices {
        let mut rows: Vec<_> = device.processes.iter().map(|process| row(device, Some(process), None)).collect();
        if rows.is_empty() {
            rows.push(row(device, None, None));
        }
        rows.extend(device.nvlink.iter().flatten().map(|link| row(device, None, Some(link))));
        for fields in rows {
            writer.write_record(fields.into_iter().map(|(_, value)| value))?;
        }
    }
    Ok(text + &String::from_utf8(writer.into_inner()?)?)
}

fn device_fields(survey: &Survey, device: &Device) -> Fields {
    vec![
        ("time", survey.time.to_string()),
        ("simulated", survey.simulated.to_string()),
        ("index", figure(device.index)),
        ("uuid", text(device.uuid.as_ref().map(|uuid| &uuid.0))),
        ("name", text(device.name.as_ref())),
        ("error", text(device.error.as_ref())),
        ("total_bytes", figure(device.total_bytes)),
        ("used_bytes", figure(device.used_bytes)),
        ("free_bytes", figure(device.free_bytes)),
        ("reserved_bytes", figure(device.reserved_bytes)),
        ("peak_used_bytes", figure(device.peak_used_bytes)),
        ("claimed_bytes", figure(device.claimed_bytes)),
        ("utilization_percent", figure(device.utilization_percent)),
    ]
}

fn process_fields(process: Option<&Occupant>) -> Fields {
    vec![
        ("pid", figure(process.map(|process| process.pid))),
        ("user", text(process.and_then(|process| process.user.as_ref()))),
        ("command", text(process.and_then(|process| process.command.as_ref()))),
        ("process_used_bytes", figure(process.and_then(|process| process.used_bytes))),
        ("tracked", figure(process.map(|process| process.tracked))),
    ]
}

fn link_fields(link: Option<&Link>) -> Fields {
    vec![
        ("link", figure(link.map(|link| link.link))),
        ("rx_bytes_per_s", figure(link.and_then(|link| link.rx_bytes_per_s))),
        ("tx_bytes_per_s", figure(link.and_then(|link| link.tx_bytes_per_s))),
    ]
}

fn figure(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// An apostrophe keeps a spreadsheet from running the text as a formula.
fn text(value: Option<&String>) -> String {
    let text = printable(value.map_or("", String::as_str));
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}") } else { text.into_owned() }
}
