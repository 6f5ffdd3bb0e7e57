//! The words for a report's parts, shared by every output for people.

use crate::format::{Counter, Device, Exit, JoinedUsage, Layer, Open, Phase, Process, Report, Usage};
use crate::text::Size;
use crate::text::layout::shorten;

const LONGEST_COMMAND: usize = 100;

pub const INCOMPLETE: &str = "Incomplete: some memory went uncounted, so the true figures may be higher.";

/// What follows the name of a run.
pub fn simulated_mark(report: &Report) -> &'static str {
    if report.simulated { " (simulated GPUs)" } else { "" }
}

/// Marked if it is an estimate. `nvml`'s title says so already, but where no sample caught the peak it is only a floor.
pub fn peak(usage: &Usage, layer: &Layer, counter: &Counter) -> String {
    let mark = match *layer == Layer::NVML {
        true if counter.peak_bytes == usage.peak_bytes(&Layer::DRIVER) => "≥",
        false if !counter.exact => "~",
        _ => "",
    };
    format!("{mark}{}", Size(counter.peak_bytes))
}

/// Such as `in the backward pass of step 2`.
pub fn peak_moment(joined: JoinedUsage, layer: &Layer) -> Option<String> {
    let counter = joined.usage.layers.get(layer)?;
    moment(joined.process, counter.peak_step, counter.peak_phase.as_ref())
}

/// The same with a comma before it, or nothing.
pub fn peak_moment_clause(joined: JoinedUsage, layer: &Layer) -> String {
    peak_moment(joined, layer).map_or_else(String::new, |moment| format!(", {moment}"))
}

pub fn moment(process: &Process, step: Option<u64>, phase: Option<&Open<Phase>>) -> Option<String> {
    let phase = phase.map(|phase| match phase.known() {
        Some(Phase::Forward | Phase::Backward) => format!("in the {phase} pass"),
        Some(Phase::Optimizer) => "in the optimizer's update".to_owned(),
        None => format!("in the {phase} phase"),
    });
    // What follows the last step may be an evaluation, and not another step that was cut short.
    let last = process.steps.filter(|steps| step > Some(*steps));
    match (phase, step, last) {
        (Some(phase), _, Some(last)) => Some(format!("{phase} after step {last}")),
        (None, _, Some(last)) => Some(format!("after step {last}")),
        (Some(phase), Some(step), None) => Some(format!("{phase} of step {step}")),
        (None, Some(step), None) => process.steps.map(|_| format!("in step {step}")),
        (phase, None, None) => phase,
    }
}

pub fn in_layer_order<'a>(layers: impl IntoIterator<Item = (&'a Layer, &'a Counter)>) -> Vec<(&'a Layer, &'a Counter)> {
    let mut layers = Vec::from_iter(layers);
    layers.sort_by_key(|(layer, _)| layer.order());
    layers
}

/// As a shell would take it.
pub fn command_line(command: &[String]) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "-_./=:,+@%".contains(character);
    let quoted = command.iter().map(|word| match word {
        _ if !word.is_empty() && word.chars().all(is_plain) => word.clone(),
        _ => format!("'{}'", word.replace('\'', "'\\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// With the program's folder left out, and cut to fit a line.
pub fn short_command(command: &[String]) -> String {
    let mut words = command.to_vec();
    if let Some(program) = words.first_mut().filter(|program| program.starts_with('/')) {
        *program = program.rsplit('/').next().unwrap_or_default().to_owned();
    }
    shorten(&command_line(&words), LONGEST_COMMAND)
}

/// Such as `exited 0 after 2m 14s`.
pub fn outcome(report: &Report) -> String {
    let ending = match report.exit {
        None => "is still running".to_owned(),
        Some(Exit { signal: Some(signal), .. }) => match signal_hook::low_level::signal_name(signal) {
            Some(name) => format!("was killed by {name}"),
            None => format!("was killed by signal {signal}"),
        },
        Some(Exit { code: Some(code), .. }) => format!("exited {code}"),
        Some(_) => "ended".to_owned(),
    };
    format!("{ending} after {}", duration(report.duration_s))
}

pub fn duration(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    match whole {
        _ if seconds < 0.9995 => format!("{} ms", (seconds * 1e3).round() as u64),
        ..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        3600..86400 => format!("{}h {}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d {}h", whole / 86400, whole / 3600 % 24),
    }
}

/// Such as `1 process` or `3 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

pub fn times(number: u64) -> String {
    if number == 1 { "once".to_owned() } else { format!("{number} times") }
}

/// For a name from [`Names`] that starts a line. `cuda:0` stays as a program spells it.
pub fn capitalized(name: &str) -> String {
    [("rank", "Rank"), ("pid", "PID")]
        .iter()
        .find_map(|(word, capital)| Some(format!("{capital}{}", name.strip_prefix(word)?)))
        .unwrap_or_else(|| name.to_owned())
}

/// Names processes and devices, with their hosts only in a job that has several.
#[derive(Clone, Copy)]
pub struct Names {
    pub several_hosts: bool,
    pub several_processes: bool,
}

impl Names {
    pub fn of(report: &Report) -> Self {
        let several_hosts = report.processes.windows(2).any(|pair| pair[0].host != pair[1].host);
        Self { several_hosts, several_processes: report.processes.len() > 1 }
    }

    /// Such as `rank 3` or `pid 4711`.
    pub fn process(self, process: &Process) -> String {
        process.rank.map_or_else(|| format!("pid {}", process.pid), |rank| format!("rank {rank}"))
    }

    /// By the number that nvidia-smi shows.
    pub fn device(self, device: &Device) -> String {
        let name =
            device.nvml_index.map_or_else(|| device.uuid.0.chars().take(12).collect(), |index| format!("GPU {index}"));
        self.on_host(name, &device.host)
    }

    /// With the process's own number for it, where that is another.
    pub fn device_of(self, joined: JoinedUsage) -> String {
        let ordinal = joined.usage.ordinal;
        let name = match joined.device.and_then(|device| device.nvml_index) {
            Some(index) if index == ordinal => format!("GPU {index}"),
            Some(index) => format!("GPU {index} (cuda:{ordinal})"),
            None => format!("cuda:{ordinal}"),
        };
        self.on_host(name, &joined.process.host)
    }

    /// Such as `GPU 1`, or `rank 3 on GPU 1` in a job with several processes.
    pub fn usage(self, joined: JoinedUsage) -> String {
        let device = self.device_of(joined);
        if self.several_processes { format!("{} on {device}", self.process(joined.process)) } else { device }
    }

    fn on_host(self, name: String, host: &str) -> String {
        if self.several_hosts { format!("{name} of {host}") } else { name }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_show_their_two_largest_units() {
        let shown = [-1.0, 0.0123, 4.26, 59.9, 134.0, 7260.0, 180_000.0].map(duration);
        assert_eq!(shown, ["0 ms", "12 ms", "4.3s", "1m 0s", "2m 14s", "2h 1m", "2d 2h"]);
    }

    #[test]
    fn a_command_is_quoted_as_a_shell_would_take_it() {
        let command = ["/env/bin/python", "-c", "print('a')", ""].map(String::from);
        assert_eq!(short_command(&command), r"python -c 'print('\''a'\'')' ''");
    }
}
