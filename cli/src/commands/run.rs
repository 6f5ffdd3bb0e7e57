//! `gpualloc run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::builder::{OsStringValueParser, TypedValueParser};
use gpualloc_report as report;
use gpualloc_report::render::{html, summary};
use gpualloc_report::{Exit, Report, Warning, WarningCode};

use crate::commands::gates::Gates;
use crate::exit::Status;
use crate::machine::choice::{Choice, Claim};
use crate::simulate::Machine;
use crate::system::{Destination, terminal};
use crate::track::job::{Background, Description, Monitor};
use crate::track::launch;
use crate::track::launch::{Event, Executable, Inherited, Pattern, Program, Recording, Tracking};
use crate::{exit, simulate};

#[derive(clap::Args)]
pub struct Args {
    /// Save the report as JSON, at the end and every 10 s. %h is the host, %p the pid, %j the Slurm job, %r the rank
    #[arg(short, long, value_name = "FILE", value_parser = OsStringValueParser::new().try_map(Pattern::parse))]
    output: Option<Pattern>,
    /// Write the report as one web page, with the same patterns
    #[arg(long, value_name = "FILE", value_parser = OsStringValueParser::new().try_map(Pattern::parse))]
    html: Option<Pattern>,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Count only, and record no call sites
    #[arg(long)]
    no_stacks: bool,
    /// Record call sites, but not what the memory is: no categories or modules
    #[arg(long)]
    no_categories: bool,
    #[command(flatten)]
    simulate: simulate::Flag,
    #[command(flatten)]
    world: simulate::World,
    #[command(flatten)]
    gates: Gates,
    #[command(flatten)]
    choice: Choice,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Args {
    fn recording(&self) -> Recording {
        match self {
            Self { no_stacks: true, .. } => Recording::Counts,
            Self { no_categories: true, .. } => Recording::Sites,
            _ => Recording::Categories,
        }
    }
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let inherited = Inherited::list();
    args.choice.check_command(&args.command)?;
    args.world.check_command(&args.command)?;
    let executable = Executable::find(&args.command[0])?;
    let prepare =
        |pattern: &Option<Pattern>| pattern.as_ref().map(|pattern| Destination::prepare(&pattern.0)).transpose();
    let (json, page) = (prepare(&args.output)?.map(Arc::new), prepare(&args.html)?);
    if json.as_ref().zip(args.html.as_ref()).is_some_and(|(json, page)| json.replaces(&page.0)) {
        return Err(Status::Usage.because("--output and --html name the same file"));
    }
    let machine = args.simulate.machine_in(args.world)?;
    let claim = args.choice.acquire(machine.as_ref(), &args.command)?;
    if let Some(machine) = &machine {
        exit::say(format!(
            "simulating {machine}: kernels compute nothing, so whatever the program saves is meaningless"
        ));
    }

    let file = json.clone().filter(|json| !json.is_stream());
    let (program, report) = run(&args, &executable, machine, claim, file, inherited)?;

    // Files come first. A pipe can wait for ever for its reader, so by then Ctrl-C must work.
    type Render = fn(&Report) -> Vec<u8>;
    let outputs = [(json.as_deref(), report::to_json as Render), (page.as_ref(), |report| html::render(report).into())];
    let write = |streams: bool| -> Vec<anyhow::Error> {
        let chosen =
            outputs.iter().filter_map(|(to, render)| Some((to.filter(|to| to.is_stream() == streams)?, render)));
        chosen.filter_map(|(to, render)| to.write(&render(&report)).err()).collect()
    };
    let mut errors = write(false);
    program.release_signals();
    if !args.quiet {
        let _ = io::stderr().write_all(summary::render(&report, terminal::stderr_style()).as_bytes());
    }
    errors.extend(write(true));
    errors.iter().for_each(|error| exit::say(format_args!("{error:#}")));
    let broken = args.gates.check(&report);
    broken.iter().for_each(exit::say);

    Ok(match report.exit.unwrap_or_default() {
        Exit { code: Some(0), .. } if !errors.is_empty() => Status::Failed.into(),
        Exit { code: Some(0), .. } if !broken.is_empty() => Status::GateBroken.into(),
        exit => launch::end_as(exit),
    })
}

/// Runs the program to its end. If it cannot be tracked it runs all the same, and the report says why.
fn run(
    args: &Args,
    executable: &Executable,
    machine: Option<Machine>,
    claim: Option<Claim>,
    file: Option<Arc<Destination>>,
    inherited: Inherited,
) -> Result<(Program, Report)> {
    let description = Description::starting_now(&args.command, machine.is_some());
    let name = &description.command[0];
    let mut warnings = Vec::from_iter(
        executable.obstacle.map(|why| Warning::new(WarningCode::NotInjected, format!("{name} is not tracked: {why}"))),
    );
    let mut tracking =
        (!executable.foreign_libc).then(|| Tracking::prepare(&description, args.recording())).and_then(|prepared| {
            let warn =
                |error| Warning::new(WarningCode::StateUnavailable, format!("the program is not tracked: {error:#}"));
            prepared
                .map_err(warn)
                .inspect_err(|warning| exit::say(&warning.message))
                .map_err(|warning| warnings.push(warning))
                .ok()
        });
    let folder = tracking.as_ref().map(|tracking| tracking.folder.clone());

    let mut command = launch::command(&args.command, tracking.as_ref(), machine.as_ref());
    command.envs(claim.iter().flat_map(Claim::environment));
    let mut program = Program::start(command, &args.command, inherited)
        .map_err(|error| Executable::refusal(&args.command[0], &error))?;
    let library = tracking.as_mut().and_then(Tracking::take_library);
    let watch = || -> Result<(Background, Exit)> {
        let mut monitor = Monitor::new(description, folder.clone(), machine);
        warnings.into_iter().for_each(|warning| monitor.warn(warning));
        let background = Background::start(monitor, folder, library, file, claim);
        loop {
            match program.next_event()? {
                Event::Warned => background.save_now(),
                Event::Ended(exit) => return Ok((background, exit)),
            }
        }
    };
    let outcome = panic::catch_unwind(AssertUnwindSafe(watch)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
    let (background, exit) = outcome.context("gpualloc cannot watch the program").inspect_err(|error| {
        exit::say(format_args!("{error:#}"));
        launch::fallback::enter();
    })?;
    Ok((program, background.finish(exit)))
}
