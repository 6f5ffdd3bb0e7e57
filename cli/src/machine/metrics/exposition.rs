//! Prometheus's text format. What is unknown has no sample.

use std::collections::BTreeMap;

use gpualloc_report::text::printable;
use gpualloc_report::{CategoryUsage, Counter, Layer, Layers, Process, total};

use crate::machine::survey::{Device, Survey, tracked_on};
use crate::system::pids::program_name;

const GAUGES: [(&str, &str); 10] = [
    ("simulated", "1 if the GPUs are simulated."),
    ("device_up", "1 if the GPU can be read."),
    ("device_total_bytes", "Memory of the GPU."),
    ("device_used_bytes", "Memory in use, without what the driver reserves."),
    ("device_claimed_bytes", "Memory that jobs have claimed and not yet allocated."),
    ("device_utilization_ratio", "Share of the last sampling period in which a kernel ran."),
    ("process_live_bytes", "Memory that a running process holds, by layer."),
    ("process_peak_bytes", "The most that a running, tracked process has held, by layer."),
    ("process_category_bytes", "Memory that a running, tracked process holds in its framework, by what it is for."),
    ("queue_waiting", "Requests that wait for a GPU."),
];

/// By name and labels, since a series may appear only once.
#[derive(Default)]
struct Samples(BTreeMap<(&'static str, String), f64>);

pub fn render(survey: &Survey) -> String {
    let mut samples = Samples::default();
    samples.set("simulated", &[], Some(survey.simulated.into()));
    samples.set("queue_waiting", &[], survey.waiting.map(|count| count as f64));
    for device in &survey.devices {
        samples.device(device, survey);
    }
    for process in survey.jobs.iter().flat_map(|job| &job.processes).filter(|process| process.running) {
        samples.layers("", process, &process.layers);
    }
    let mut text = String::new();
    for (name, help) in GAUGES {
        text += &format!("# HELP gpualloc_{name} {help}\n# TYPE gpualloc_{name} gauge\n");
        for ((_, labels), value) in samples.0.iter().filter(|((of, _), _)| *of == name) {
            text += &format!("gpualloc_{name}{labels} {value}\n");
        }
    }
    text
}

impl Samples {
    fn device(&mut self, device: &Device, survey: &Survey) {
        let uuid = device.uuid.as_ref().map_or("", |uuid| &uuid.0);
        let labels = [("uuid", uuid), ("index", &device.label), ("name", device.name.as_deref().unwrap_or(""))];
        let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
        self.set("device_up", &labels, Some(device.error.is_none().into()));
        self.set("device_total_bytes", &labels, bytes(device.total_bytes));
        self.set("device_used_bytes", &labels, bytes(device.used_bytes));
        self.set("device_claimed_bytes", &labels, bytes(device.claimed_bytes));
        self.set("device_utilization_ratio", &labels, device.utilization_percent.map(|n| f64::from(n) / 100.0));

        let tracked: Vec<_> = tracked_on(&survey.jobs, &device.uuid).collect();
        for at in &tracked {
            self.layers(uuid, at.process, &at.usage.layers);
            self.categories(uuid, at.process, &at.usage.categories);
        }
        for occupant in &device.processes {
            let known = tracked.iter().find(|at| occupant.tracked && at.process.pid == occupant.pid);
            let (rank, words) = known.map_or((None, &occupant.words), |at| (at.process.rank, &at.process.command));
            let nvml = Layer::NVML;
            let series = Series { uuid, pid: occupant.pid, rank, words, last: ("layer", nvml.name()) };
            self.process("process_live_bytes", &series, occupant.used_bytes);
            // This reading is newer than the job's own last sample.
            let sampled = known.and_then(|at| at.usage.layers.get(&Layer::NVML)).map(|counter| counter.peak_bytes);
            self.process("process_peak_bytes", &series, sampled.max(occupant.used_bytes).filter(|_| known.is_some()));
        }
    }

    fn layers(&mut self, uuid: &str, process: &Process, layers: &Layers<Counter>) {
        for (layer, counter) in layers {
            let series = Series::of(uuid, process, ("layer", layer.name()));
            self.process("process_live_bytes", &series, Some(counter.live_bytes));
            self.process("process_peak_bytes", &series, Some(counter.peak_bytes));
        }
    }

    /// Summed over the layers that have them.
    fn categories(&mut self, uuid: &str, process: &Process, categories: &[CategoryUsage]) {
        // The driver's categories have those of the pools in them.
        let has_drivers = categories.iter().any(|one| one.layer == Layer::DRIVER);
        let categories: Vec<_> = categories.iter().filter(|one| !has_drivers || one.layer == Layer::DRIVER).collect();
        for name in categories.iter().map(|category| &category.name) {
            let bytes = total(categories.iter().filter(|one| one.name == *name).map(|one| one.live_bytes));
            let series = Series::of(uuid, process, ("category", name.name()));
            self.process("process_category_bytes", &series, Some(bytes));
        }
    }

    fn process(&mut self, name: &'static str, series: &Series, bytes: Option<u64>) {
        let labels = [
            ("uuid", series.uuid),
            ("pid", &series.pid.to_string()),
            ("rank", &series.rank.map(|rank| rank.to_string()).unwrap_or_default()),
            ("command", &series.words.first().map(|word| program_name(word)).unwrap_or_default()),
            series.last,
        ];
        self.set(name, &labels, bytes.map(|bytes| bytes as f64));
    }

    fn set(&mut self, name: &'static str, labels: &[(&str, &str)], value: Option<f64>) {
        let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}=\"{}\"", escape(value))).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        self.0.extend(value.map(|value| ((name, labels), value)));
    }
}

struct Series<'a> {
    uuid: &'a str,
    pid: u32,
    rank: Option<u32>,
    words: &'a [String],
    /// The label that tells a process's series apart.
    last: (&'static str, &'a str),
}

impl<'a> Series<'a> {
    fn of(uuid: &'a str, process: &'a Process, last: (&'static str, &'a str)) -> Self {
        Self { uuid, pid: process.pid, rank: process.rank, words: &process.command, last }
    }
}

/// Controls are spelled out first, since the text may be going to a terminal.
fn escape(value: &str) -> String {
    printable(value).replace('\\', "\\\\").replace('"', "\\\"")
}
