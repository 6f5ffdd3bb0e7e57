//! The timeline as counter tracks, in the JSON trace event format that Perfetto opens.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::json;

use crate::format::{JoinedUsage, Layer, Process, Report};
use crate::sites::Label;
use crate::text::printable;
use crate::wording;
use crate::wording::Names;

#[derive(Serialize)]
struct Event<'a, Args> {
    ph: &'static str,
    pid: u32,
    tid: u32,
    name: &'a str,
    /// Microseconds.
    ts: u64,
    /// An instant's scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    s: Option<&'static str>,
    args: Args,
}

#[derive(Serialize)]
struct Sample {
    bytes: u64,
}

/// The events of one process, one a line.
struct Track<'a> {
    pid: u32,
    json: &'a mut Vec<u8>,
}

pub fn render(report: &Report) -> Vec<u8> {
    let names = Names::of(report);
    let about = json!({
        "command": printable(&wording::command_line(&report.command)),
        "started_at": report.started_at,
        "simulated": report.simulated,
        "complete": report.complete,
    });
    let mut json = format!("{{\"displayTimeUnit\":\"ms\",\"otherData\":{about},\"traceEvents\":[").into_bytes();
    let mut pids = HashSet::new();
    for own in report.usages().chunk_by(|a, b| a.process.id == b.process.id) {
        let process = own[0].process;
        // A PID repeats across hosts and after exec. No real one is as high as these stand-ins.
        let pid = if pids.insert(process.pid) { process.pid } else { (1 << 22) + pids.len() as u32 };
        pids.insert(pid);
        let mut track = Track { pid, json: &mut json };
        track.event("M", "process_name", 0.0, json!({ "name": printable(&title(report, process, names)) }));
        for joined in own {
            let device = Names { several_hosts: false, ..names }.device_of(*joined);
            for (layer, values) in &joined.usage.timeline.layers {
                track.counter(&printable(&format!("{device} {layer}")), *joined, values, report.duration_s);
            }
            track.marks(&device, *joined);
        }
    }
    json.extend(b"\n]}\n");
    json
}

fn title(report: &Report, process: &Process, names: Names) -> String {
    let rank = process.rank.map_or_else(String::new, |rank| format!("rank {rank}: "));
    let host = if names.several_hosts { format!(" on {}", process.host) } else { String::new() };
    let simulated = wording::simulated_mark(report);
    format!("{rank}{}{host}{simulated}", wording::short_command(&process.command))
}

impl Track<'_> {
    fn event(&mut self, ph: &'static str, name: &str, at_s: f64, args: impl Serialize) {
        // A viewer keeps nanoseconds in 63 bits.
        let ts = ((at_s * 1e6).round() as u64).min(1 << 53);
        let event = Event { ph, pid: self.pid, tid: self.pid, name, ts, s: (ph == "i").then_some("p"), args };
        self.json.extend(if self.json.ends_with(b"[") { &b"\n"[..] } else { b",\n" });
        serde_json::to_writer(&mut *self.json, &event).expect("an event has only text for keys");
    }

    /// A counter keeps its value until the next sample, so only changes are written.
    fn counter(&mut self, name: &str, joined: JoinedUsage, values: &[Option<u64>], duration_s: f64) {
        let timeline = &joined.usage.timeline;
        let mut last = None;
        for (index, bytes) in values.iter().enumerate().filter_map(|(index, bytes)| Some((index, (*bytes)?))) {
            let at_s = timeline.start_s + index as f64 * timeline.interval_s;
            if last.is_none_or(|(last_bytes, _)| last_bytes != bytes) {
                self.event("C", name, at_s, Sample { bytes });
            }
            last = Some((bytes, at_s + timeline.interval_s));
        }
        if let Some((bytes, end_s)) = last {
            let process = joined.process;
            let end_s = end_s.max(process.ended_s.unwrap_or(duration_s));
            self.event("C", name, end_s, Sample { bytes: if process.running { bytes } else { 0 } });
        }
    }

    fn marks(&mut self, device: &str, joined: JoinedUsage) {
        let peak = joined.usage.main_layer().and_then(|(layer, counter)| Some((layer, counter, counter.peak_at_s?)));
        if let Some((layer, counter, at_s)) = peak {
            self.event("i", &mark_name("peak", device, layer), at_s, Sample { bytes: counter.peak_bytes });
        }
        for failure in &joined.usage.failures {
            let kind = if failure.recovered { "recovered failure" } else { "out of memory" };
            let args = json!({
                "requested_bytes": failure.requested_bytes,
                "live_bytes": failure.live_bytes,
                "site": printable(&Label::of(&failure.stack, None).to_string()),
            });
            self.event("i", &mark_name(kind, device, &failure.layer), failure.at_s, args);
        }
    }
}

fn mark_name(kind: &str, device: &str, layer: &Layer) -> String {
    printable(&format!("{kind}: {device} {layer}")).into_owned()
}
