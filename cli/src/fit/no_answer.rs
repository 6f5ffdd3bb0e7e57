//! Explains a try that says nothing about memory.

use gpualloc_report::sites::Label;
use gpualloc_report::text::{Size, printable};
use gpualloc_report::{Frame, WarningCode, findings, wording};
use serde::{Deserialize, Serialize};

use super::outcome::{Ending, Outcome, WHAT_A_STEP_IS};
use super::trial::{Setup, Trial};
use super::verdict::Reason;
use crate::exit;

const LINES_SHOWN: usize = 20;
const FRAMES_SHOWN: usize = 6;
const TRACEBACK: &str = "Traceback (most recent call last):";
const BATCH_NORM_ERROR: &str = "Expected more than 1 value per channel";
const NO_SUCH_CARD_ERROR: &str = "invalid device ordinal";

#[derive(Serialize, Deserialize)]
pub struct NoAnswer {
    /// The last lines of the program's output.
    output: Vec<String>,
    /// What happened, and then what may explain it.
    sentences: Vec<String>,
}

impl NoAnswer {
    pub(super) fn new(reason: Reason, setup: &Setup, trial: &Trial, outcome: Outcome) -> Self {
        let Outcome { ending, report, seen, engine, output } = outcome;
        let what = match reason {
            Reason::Failed if ending != Ending::ByItself || report.succeeded() => format!(
                "had a process on the GPU ({}) that crashed or was killed, and not for lack of GPU memory",
                seen.failed.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")
            ),
            Reason::HostMemory => {
                let held_bytes = if let Ending::ForTheHost(bytes) = ending { bytes } else { 0 };
                format!("was ended, since it held {} of this host's memory and little was left", Size(held_bytes))
            }
            Reason::Failed => format!("{}, and not for lack of GPU memory", wording::outcome(&report)),
            Reason::NoCuda => "ended without allocating any GPU memory".to_owned(),
            Reason::TimedOut => format!(
                "was still running after {} (--timeout), and had taken {}",
                wording::duration(setup.question.timeout.as_secs_f64()),
                wording::count(seen.steps as usize, "step")
            ),
        };
        let command = wording::short_command(&report.command);
        let mut sentences = vec![format!("no answer on {}: {command} {what}", trial.progress.title)];
        if let Ending::AtTimeout(stack) = &ending {
            sentences.push(where_it_stood(stack));
            sentences.extend((seen.steps == 0).then(|| format!("if it was training: {WHAT_A_STEP_IS}")));
        }
        sentences.extend(engine.error.map(|error| format!("its engine failed with {error}")));
        let lacks_cards = reason == Reason::Failed && output.contains(NO_SUCH_CARD_ERROR);
        if lacks_cards {
            let (cards, id) = (wording::count(setup.machine_shape().count() as usize, "card"), &setup.shape.card.id);
            sentences.push(format!("the simulated machine had {cards}; give each rank one, as in --on 8x{id}"));
        }
        sentences.extend(setup.protection.possible_cause(Some(&output)));
        let range = setup.question.range;
        if reason == Reason::Failed && !lacks_cards && setup.question.command.has_value() {
            if trial.words != setup.question.command.with(range.low) {
                sentences.push("if it cannot take every value, choose those to try with --range".to_owned());
            } else if output.contains(BATCH_NORM_ERROR) {
                sentences.push("batch normalization needs more than one sample; use --range 2..".to_owned());
            }
        }
        if !report.complete || report.warnings.iter().any(|warning| warning.code == WarningCode::SimulatorGap) {
            sentences.extend(findings::warnings(&report));
        }
        sentences.extend(report.doubts().iter().map(|doubt| format!("doubt: {}", doubt.message)));
        Self { output: last_lines(&output), sentences }
    }

    pub fn tell(&self) {
        if !self.output.is_empty() {
            exit::say("the end of the program's output:");
            let lines: String = self.output.iter().map(|line| format!("  | {line}\n")).collect();
            let _ = std::io::Write::write_all(&mut std::io::stderr(), lines.as_bytes());
        }
        self.sentences.iter().for_each(exit::say);
    }
}

fn where_it_stood(stack: &[Frame]) -> String {
    let mut places = Label::trail(stack).into_iter().take(FRAMES_SHOWN).map(|label| label.to_string());
    match places.next() {
        Some(innermost) => {
            places.fold(format!("it stood at {innermost}"), |text, outer| text + ", called by " + &outer)
        }
        None => "only a Python program can tell the line where it stood".to_owned(),
    }
}

/// As a terminal would have left them: a progress bar shows only its last state.
fn last_lines(output: &str) -> Vec<String> {
    let left = |line: &str| line.rsplit('\r').find(|part| !part.trim().is_empty()).unwrap_or("").replace('\t', "    ");
    let lines = without_launchers_account(output.trim_end().lines().collect());
    let last = |end: usize, count: usize| &lines[end.saturating_sub(count)..end];
    // What libraries print as the program exits, such as a list of leaks, may be longer than all that is shown.
    let shown = match last_exception(&lines).filter(|at| at + LINES_SHOWN < lines.len()) {
        Some(at) => [last(at + 1, LINES_SHOWN / 2), &["…"], last(lines.len(), LINES_SHOWN / 2)].concat(),
        None => last(lines.len(), LINES_SHOWN).to_vec(),
    };
    shown.iter().map(|line| printable(&left(line)).into_owned()).collect()
}

/// The line that names the exception of Python's last traceback. Under a launcher, each line starts with the rank.
fn last_exception(lines: &[&str]) -> Option<usize> {
    let start = lines.iter().rposition(|line| line.ends_with(TRACEBACK))?;
    let rank = lines[start].strip_suffix(TRACEBACK)?;
    (start + 1..lines.len()).find(|&at| !lines[at].strip_prefix(rank).unwrap_or(lines[at]).starts_with(' '))
}

/// `torchrun` ends with a traceback of its own and a list of exit statuses, which would crowd out the rank's error.
fn without_launchers_account(mut lines: Vec<&str>) -> Vec<&str> {
    let is_launchers = |line: &str| line.replace('/', ".").contains("torch.distributed.elastic.");
    if let Some(failed) = lines.iter().rposition(|line| is_launchers(line) && line.contains("failed (exitcode")) {
        lines.truncate(failed + 1);
        lines.retain(|line| !(is_launchers(line) && line.contains("closing signal")));
    }
    lines
}
