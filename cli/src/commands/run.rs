//! `gpualloc run`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gpualloc_report::render::summary;
use gpualloc_report::{Exit, Report, Warning, WarningCode};

use crate::commands::gates::Gates;
use crate::commands::outputs::Outputs;
use crate::exit::Status;
use crate::machine::choice::{Choice, Claim};
use crate::protect::{self, Pending, Protection};
use crate::simulate::Machine;
use crate::system::{Destination, terminal};
use crate::track::job::{Background, Description, Folder, Monitor};
use crate::track::launch;
use crate::track::launch::{Event, Executable, Inherited, Program, Recording, Tracking};
use crate::{exit, simulate};

const NOTICES_EVERY: Duration = Duration::from_millis(100);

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
    /// Record call sites, but not what the memory is: no categories, modules or keepers
    #[arg(long)]
    no_categories: bool,
    /// Never search for the variables that keep the memory
    #[arg(long)]
    no_keepers: bool,
    #[command(flatten)]
    simulate: simulate::Flag,
    #[command(flatten)]
    world: simulate::World,
    #[command(flatten)]
    protection: protect::Flags,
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
            Self { no_keepers: true, .. } => Recording::Categories,
            _ => Recording::Keepers,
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
    if let Some(flag) = args.protection.any().filter(|_| machine.is_none()) {
        return Err(
            Status::Usage.because(format!("{flag} needs a simulated machine; add one, such as --simulate h100"))
        );
    }
    let claim = args.choice.acquire(machine.as_ref(), &args.command)?;
    let protection = machine.as_ref().map_or(Ok(None), |machine| protect(&args, machine))?;

    let file = files.json.clone().filter(|json| !json.is_stream());
    let (program, report) = run(&args, &executable, machine, protection.as_ref(), claim, file, inherited)?;

    // Files come first. A pipe can wait for ever for its reader, so by then Ctrl-C must work.
    let mut errors = files.write(&report, false);
    let mut remarks = Vec::new();
    // The scratch folder is removed here, while no signal can end gpualloc yet.
    if let Some(protection) = protection {
        remarks.extend(protection.notices());
        remarks.extend((!report.succeeded()).then(|| protection.possible_cause(None)).flatten());
        remarks.extend(protection.conclude());
    }
    program.release_signals();
    if !args.quiet {
        let _ = io::stderr().write_all(summary::render(&report, terminal::stderr_style()).as_bytes());
    }
    errors.extend(files.write(&report, true));
    errors.iter().for_each(|error| exit::say(format_args!("{error:#}")));
    remarks.iter().for_each(exit::say);
    let broken = args.gates.check(&report);
    broken.iter().for_each(exit::say);

    Ok(match report.exit.unwrap_or_default() {
        Exit { code: Some(0), .. } if !errors.is_empty() => Status::Failed.into(),
        Exit { code: Some(0), .. } if !broken.is_empty() => Status::GateBroken.into(),
        exit => launch::end_as(exit),
    })
}

/// Says what becomes of a simulated program's files. Within a simulated run, that has been settled by the outer one.
fn protect(args: &Args, machine: &Machine) -> Result<Option<Protection>> {
    if !args.simulate.is_given() && args.protection.any().is_none() {
        return Ok(None);
    }
    let protection = Protection::prepare(args.protection, &args.command)?;
    let fate = match args.protection.protects_files() {
        true => "is thrown away",
        false => "is junk, and replaces your files",
    };
    exit::say(format_args!("simulating {machine}: kernels compute nothing, so whatever the program saves {fate}"));
    Ok(Some(protection))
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

    let simulation = machine.as_ref().map(Machine::simulation);
    let mut command = launch::command(&args.command, tracking.as_ref(), simulation.as_ref());
    command.envs(claim.iter().flat_map(Claim::environment));
    let job = folder.as_deref().map(Folder::path);
    let apply = |(protection, machine): (&Protection, _)| protection.apply(&mut command, job, machine);
    let pending = protection.zip(machine.as_ref()).map(apply).transpose()?;
    let mut program = Program::start(command, &args.command, inherited)
        .map_err(|error| Executable::refusal(&args.command[0], &error))?;
    let library = tracking.as_mut().and_then(Tracking::take_library);
    let watch = || -> Result<(Background, Exit)> {
        let _serving = pending.map(Pending::serve).transpose()?;
        let mut monitor = Monitor::new(description, folder.clone(), simulation);
        warnings.into_iter().for_each(|warning| monitor.warn(warning));
        let background = Background::start(monitor, folder, library, file, claim);
        thread::scope(|scope| {
            let _until_dropped = protection.map(|protection| say_notices(scope, protection));
            loop {
                match program.next_event()? {
                    Event::Warned => background.save_now(),
                    Event::Ended(exit) => return Ok((background, exit)),
                }
            }
        })
    };
    let outcome = panic::catch_unwind(AssertUnwindSafe(watch)).unwrap_or_else(|_| Err(anyhow!("it panicked")));
    let (background, exit) = outcome.context("gpualloc cannot watch the program").inspect_err(|error| {
        exit::say(format_args!("{error:#}"));
        launch::fallback::enter();
    })?;
    Ok((program, background.finish(exit)))
}

/// Says each notice as it comes, until the result is dropped. With no thread for that, they are said at the end.
fn say_notices<'a>(scope: &'a thread::Scope<'a, '_>, protection: &'a Protection) -> io::Result<mpsc::Sender<()>> {
    let (sender, receiver) = mpsc::channel();
    let say = move || {
        let mut is_running = true;
        while is_running {
            is_running = receiver.recv_timeout(NOTICES_EVERY) == Err(mpsc::RecvTimeoutError::Timeout);
            protection.notices().iter().for_each(exit::say);
        }
    };
    thread::Builder::new().spawn_scoped(scope, say).map(|_| sender)
}
