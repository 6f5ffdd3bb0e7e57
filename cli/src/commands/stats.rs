//! `gpualloc stats`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use gpualloc_report::render::summary;
use gpualloc_report::text::json_line;
use gpualloc_report::{Output, Report};

use super::overwrite;
use crate::exit::{self, Status};
use crate::system::terminal;
use crate::track::job;

#[derive(clap::Args)]
pub struct Args {
    /// Show only the job that has this process, or whose `gpualloc run` it is
    pid: Option<u32>,
    /// Print a list of reports as JSON
    #[arg(long)]
    json: bool,
    /// Save one job's report, for `gpualloc diff`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Have the job search for the variables that keep its memory now, and show those
    #[arg(long)]
    keepers: bool,
    /// For notebooks: print only these parts, and only about that process
    #[arg(long, hide = true, value_delimiter = ',', requires = "pid", conflicts_with = "json")]
    parts: Vec<summary::Section>,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let file = args.output.as_deref().map(|path| overwrite::prepare(path, Output::Report)).transpose()?;
    let mut jobs = job::list()?;
    if let Some(pid) = args.pid {
        // Of nested jobs, the innermost is the newest.
        let Some(job) = jobs.into_iter().rfind(|job| job.includes(pid)) else {
            bail!("process {pid} is not part of a tracked job of yours; `gpualloc stats` lists them");
        };
        jobs = vec![job];
    }
    match (&file, jobs.as_slice()) {
        (Some(_), []) => bail!("{NONE_RUNNING}"),
        (Some(_), [_, _, ..]) => {
            let pids: Vec<String> = jobs.iter().map(|job| job.description().pid.to_string()).collect();
            return Err(Status::Usage.because(format!("-o saves one job; name its PID ({})", pids.join(", "))));
        }
        _ => {}
    }
    for job in jobs.iter().filter(|job| args.keepers && !job.ask_for_keepers()) {
        exit::say(format!(
            "job {} has not searched, since it is idle, has turned the search off, or has a Python that gpualloc cannot \
             read; any keepers shown are from an earlier search",
            job.description().pid
        ));
    }
    let reports: Vec<Report> = jobs.iter().map(job::Live::report).collect();
    if let Some(file) = &file {
        file.write(json_line(&reports[0])?.as_bytes())?;
    }
    let text = match () {
        _ if file.is_some_and(|file| file.is_stdout()) => String::new(),
        _ if args.json => json_line(&reports)?,
        _ if reports.is_empty() => format!("gpualloc: {NONE_RUNNING}\n"),
        _ if !args.parts.is_empty() => {
            summary::render_parts(&reports[0], args.pid.unwrap_or_default(), &args.parts, terminal::stdout_style())
        }
        _ => reports
            .iter()
            .map(|report| match args.keepers {
                true => summary::render_by(report, summary::By::Keeper, usize::MAX, terminal::stdout_style()),
                false => summary::render(report, terminal::stdout_style()),
            })
            .collect::<Vec<_>>()
            .join("\n"),
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

const NONE_RUNNING: &str = "no tracked job is running; start one with: gpualloc run -- python train.py";
