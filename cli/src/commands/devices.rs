//! `gpualloc devices`.

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpualloc_report::text::{json_indented, json_line};

use crate::machine::survey::{Survey, Surveyor, csv, table};
use crate::simulate;
use crate::system::terminal;
use crate::track::job;
use crate::units::parse_interval;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const PEAK_INTERVAL: Duration = Duration::from_millis(100);
/// A rate needs two readings.
const FIRST_RATE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON; with --watch, one object a line
    #[arg(long, conflicts_with = "csv")]
    json: bool,

    /// Print CSV, with a row for each process
    #[arg(long)]
    csv: bool,

    /// Print again every SECONDS, and keep each GPU's peak
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval, num_args = 0..=1, default_missing_value = "1")]
    watch: Option<Duration>,

    /// Stop after N readings
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Also show what each NVLink receives and sends
    #[arg(long)]
    nvlink: bool,

    #[command(flatten)]
    simulate: simulate::Flag,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let mut surveyor = Surveyor::new(args.simulate.machine()?.as_ref(), args.nvlink, job::reports_on)?;
    let interval = args.watch.unwrap_or(DEFAULT_INTERVAL);
    let mut due = Instant::now();
    if args.nvlink {
        surveyor.survey(None)?;
        due = Instant::now() + FIRST_RATE_INTERVAL.min(interval);
    }
    for reading in 0..args.count.unwrap_or(if args.watch.is_some() { u64::MAX } else { 1 }) {
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            thread::sleep(left.min(PEAK_INTERVAL));
            surveyor.sample_peaks();
        }
        let text = args.render(&surveyor.survey(None)?, reading == 0)?;
        io::stdout().write_all(text.as_bytes())?;
        // After a pause there is no burst of readings to catch up.
        due = (due + interval).max(Instant::now());
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn render(&self, survey: &Survey, is_first: bool) -> Result<String> {
        let watching = self.watch.is_some() || self.count.is_some();
        Ok(match (self.json, self.csv) {
            (true, _) if watching => json_line(survey)?,
            (true, _) => json_indented(survey)?,
            (_, true) => csv::render(survey, self.nvlink, is_first)?,
            _ => table::render(survey, terminal::stdout_style(), watching),
        })
    }
}
