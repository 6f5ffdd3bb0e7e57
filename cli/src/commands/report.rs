//! `gpualloc report`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use gpualloc_report as report;
use gpualloc_report::Output;
use gpualloc_report::render::{html, perfetto, summary};
use gpualloc_report::text::json_line;

use crate::commands::gates::Gates;
use crate::commands::{gates, overwrite};
use crate::exit::Status;
use crate::system::{Destination, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Reports saved by `run -o` or `stats -o`; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the report as JSON, in place of the summary
    #[arg(long)]
    json: bool,
    /// Print one breakdown in full, in place of the summary: category, module, line, thread or keeper
    #[arg(long, value_name = "WHAT", conflicts_with = "json")]
    by: Option<summary::By>,
    /// Keep only the N largest rows of that breakdown. Without --by, it is by line
    #[arg(long, value_name = "N", conflicts_with = "json", value_parser = clap::value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Write the report as one web page that works offline
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Write the timeline as a trace for Perfetto
    #[arg(long, value_name = "OUT")]
    perfetto: Option<PathBuf>,
    #[command(flatten)]
    gates: Gates,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let page = args.html.as_deref().map(|path| overwrite::prepare(path, Output::Page)).transpose()?;
    let trace = args.perfetto.as_deref().map(|path| overwrite::prepare(path, Output::Trace)).transpose()?;
    if page.as_ref().zip(args.perfetto.as_deref()).is_some_and(|(page, trace)| page.replaces(trace)) {
        return Err(Status::Usage.because("--html and --perfetto name the same file"));
    }
    let report = report::merge(report::read_many(&args.files)?);
    if let Some(page) = &page {
        page.write(html::render(&report).as_bytes())?;
    }
    if let Some(trace) = &trace {
        trace.write(&perfetto::render(&report))?;
    }
    let text = match () {
        _ if args.json => json_line(&report)?,
        _ if page.iter().chain(&trace).any(Destination::is_stdout) => String::new(),
        _ if args.by.is_some() || args.top.is_some() => {
            let (by, most) = (args.by.unwrap_or(summary::By::Line), args.top.unwrap_or(u32::MAX) as usize);
            summary::render_by(&report, by, most, terminal::stdout_style())
        }
        _ => summary::render(&report, terminal::stdout_style()),
    };
    let printed = io::stdout().write_all(text.as_bytes());
    gates::conclude(&args.gates.check(&report), printed)
}
