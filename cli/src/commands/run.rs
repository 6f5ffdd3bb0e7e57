//! `gpualloc run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use gpualloc_report::render::summary;
use gpualloc_report::{Exit, Report, Warning, WarningCode};

use crate::commands::gates::Gates;
use crate::commands::outputs::Outputs;
use crate::exit::Status;
use crate::machine::choice::{Choice, Claim};
use crate::protect::{self, Protection};
use crate::simulate::Machine;
use crate::system::{Destination, terminal};
use crate::track::job::{Background, Description, Folder, Monitor};
use crate::track::launch;
use crate::track::launch::{Event, Executable, Inherited, Program, Recording, Tracking};
use crate::{exit, simulate};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    outputs: Outputs,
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
    /// With --simulate: send the program's writes to a scratch layer that is thrown away
    #[arg(long)]
    protect: bool,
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
    let files = args.outputs.prepare()?;
    let machine = args.simulate.machine_in(args.world)?;
    if args.protect && machine.is_none() {
        return Err(Status::Usage.because("--protect needs a simulated machine; add one, such as --simulate h100"));
    }
    let claim = args.choice.acquire(machine.as_ref(), &args.command)?;
    let protection = machine.as_ref().map_or(Ok(None), |machine| protect(&args, machine))?;

    let file = files.json.clone().filter(|json| !json.is_stream());
    let (program, report) = run(&args, &executable, machine, protection.as_ref(), claim, file, inherited)?;

    // Files come first. A pipe can wait for ever for its reader, so by then Ctrl-C must work.
    let mut errors = files.write(&report, false);
    program.release_signals();
    if !args.quiet {
        let _ = io::stderr().write_all(summary::render(&report, terminal::stderr_style()).as_bytes());
    }
    errors.extend(files.write(&report, true));
    errors.iter().for_each(|error| exit::say(format_args!("{error:#}")));
    if let Some(protection) = protection.filter(|_| !report.succeeded() && !args.quiet) {
        exit::say(format_args!("if a write failed: {}", protection.limits()));
    }
    let broken = args.gates.check(&report);
    broken.iter().for_each(exit::say);

    Ok(match report.exit.unwrap_or_default() {
        Exit { code: Some(0), .. } if !errors.is_empty() => Status::Failed.into(),
        Exit { code: Some(0), .. } if !broken.is_empty() => Status::GateBroken.into(),
        exit => launch::end_as(exit),
    })
}

/// Sets up `--protect`, and says what becomes of a simulated program's files.
fn protect(args: &Args, machine: &Machine) -> Result<Option<Protection>> {
    let way_out = "without --protect the program runs all the same, and may overwrite them with meaningless data";
    let protection = args.protect.then(|| Protection::prepare(&args.command, way_out)).transpose()?;
    let fate = match &protection {
        None => {
            "kernels compute nothing, so whatever the program saves is meaningless; --protect keeps your files safe"
        }
        Some(protection) if protection.allows_writes() => "whatever the program saves is thrown away",
        Some(protection) => protection.limits(),
    };
    exit::say(format_args!("simulating {machine}: {fate}"));
    Ok(protection)
}

/// Runs the program to its end. If it cannot be tracked it runs all the same, and the report says why.
fn run(
    args: &Args,
    executable: &Executable,
    machine: Option<Machine>,
    protection: Option<&Protection>,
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
    if let Some((protection, machine)) = protection.zip(machine.as_ref()) {
        let shared = protect::shared_folders(folder.as_deref().map(Folder::path), machine.folder());
        protection.apply(&mut command, shared)?;
    }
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
