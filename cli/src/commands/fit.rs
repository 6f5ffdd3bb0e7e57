//! `gpualloc fit`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use gpualloc_report::text::{self, Size};
use serde_json::json;

use super::outputs::Outputs;
use crate::exit::{self, Status};
use crate::fit::{self, CardVerdict, Margin, Question, Range, Template};
use crate::protect;
use crate::simulate::{self, Card, Shape, World};
use crate::system::terminal;
use crate::track::launch::Executable;
use crate::units::parse_duration;

const COMMON_CARDS: [&str; 3] = ["l4", "a100-40gb", "h100"];

#[derive(clap::Args)]
#[command(after_help = "Example: gpualloc fit --on l4,h100 -- python train.py --batch-size {}\n\n\
    It needs no GPU, and your files stay as they are. It exits 0 if the command fits on every card of --on (without \
    --on, on any), 124 if not, 123 if that is unsure, and 125 if the command fails for another reason.")]
#[command(mut_arg("output", |arg| arg.help("Save the report of the largest try that fitted, or else of the smallest")))]
pub struct Args {
    /// The cards to try, such as l4,8xh100, or sizes such as 24GiB [default: l4,a100-40gb,h100]
    #[arg(long, value_name = "[COUNTx]CARD", value_delimiter = ',')]
    on: Vec<Shape>,
    /// Where to look for the largest {}. Both ends count, and either may be left out [default: 1..]
    #[arg(long, value_name = "LOW..HIGH")]
    range: Option<Range>,
    /// Judge only this many training steps, and not the whole job. A program without steps runs to its end
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=u64::from(u32::MAX)))]
    steps: Option<u64>,
    /// What must stay free on the card, since real ones of one name differ
    #[arg(long, value_name = "SIZE|N%", default_value = "2%")]
    margin: Margin,
    /// Give up when one try takes longer than this, and say where it stood
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    world: World,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    protection: protect::Flags,
    /// Show the cards that have names
    #[arg(long, conflicts_with = "command")]
    list: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// The program and its arguments. {} stands for a whole number, such as the batch size
    #[arg(required_unless_present = "list", trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be longer than 0".to_owned())
}

pub fn execute(args: Args) -> Result<ExitCode> {
    if args.list {
        return list(args.json);
    }
    args.world.check_command(&args.command)?;
    let command = Template(args.command);
    if args.range.is_some() && !command.has_value() {
        return Err(Status::Usage.because("--range needs {} in the command, as in: python train.py --batch-size {}"));
    }
    let range = args.range.unwrap_or_default();
    let program = &command.with(range.low)[0];
    // `run` gives a shell's 126 or 127 for a program that cannot start. For `fit` that is just no answer.
    let executable = Executable::find(program).map_err(|error| Status::Failed.because(error.to_string()))?;
    if let Some(why) = executable.obstacle.filter(|_| executable.foreign_libc) {
        return Err(Status::Failed.because(format!("{} cannot be simulated: {why}", program.display())));
    }
    let files = args.outputs.prepare()?;
    if args.json && files.use_stdout() {
        return Err(Status::Usage.because("--json and the report cannot both go to standard output"));
    }
    let mut cards: Vec<Shape> = Vec::new();
    let common = COMMON_CARDS.iter().filter(|_| args.on.is_empty()).filter_map(|name| name.parse().ok());
    let ranks = simulate::local_ranks(command.words()).filter(|_| args.world.ranks.is_none());
    for shape in args.on.iter().cloned().chain(common).map(|shape| shape.or_count(ranks)) {
        cards.extend((!cards.contains(&shape)).then_some(shape));
    }
    let Args { steps, margin, timeout, world, protection, .. } = args;
    let is_full =
        |card: &&Card| margin.bytes_of(card.total_bytes).saturating_add(card.context_bytes) >= card.total_bytes;
    if let Some(card) = cards.iter().map(|shape| &shape.card).find(is_full) {
        return Err(Status::Usage.because(format!(
            "--margin leaves nothing of {}, which has {}",
            card.id,
            Size(card.total_bytes)
        )));
    }
    let question = Question { command, cards, range, steps, margin, timeout, world, protection };
    if !protection.protects_files() {
        exit::say("your files are not protected: kernels compute nothing, so whatever the program saves is junk");
    }

    let (answer, no_answer) = fit::answer(&question)?;
    let report = answer.best().map(|card| &card.best.outcome.report);
    let errors: Vec<_> = report.iter().flat_map(|report| [false, true].map(|to| files.write(report, to))).collect();
    let shown = match (args.json, files.use_stdout()) {
        (true, _) if no_answer.is_some() => Ok(()),
        (true, _) => io::stdout().write_all(text::json_indented(&answer)?.as_bytes()),
        (false, true) => io::stderr().write_all(fit::render(&question, &answer, terminal::stderr_style()).as_bytes()),
        (false, false) => io::stdout().write_all(fit::render(&question, &answer, terminal::stdout_style()).as_bytes()),
    };
    errors.iter().flatten().for_each(|error| exit::say(format_args!("{error:#}")));
    no_answer.iter().for_each(fit::NoAnswer::tell);
    // A reader that has left, as `head` does, must not turn "does not fit" into success.
    shown.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;

    let any = |verdict| answer.cards.iter().any(|card| card.verdict == verdict);
    Ok(match args.on.is_empty() {
        _ if no_answer.is_some() || errors.iter().flatten().next().is_some() => Status::Failed.into(),
        true if any(CardVerdict::Yes) => ExitCode::SUCCESS,
        false if any(CardVerdict::No) => Status::NoGpuFits.into(),
        _ if any(CardVerdict::Unsure) => Status::GateBroken.into(),
        true => Status::NoGpuFits.into(),
        false => ExitCode::SUCCESS,
    })
}

fn list(as_json: bool) -> Result<ExitCode> {
    let describe = |card: &Card| {
        json!({
            "card": card.id, "name": card.name, "capability": card.capability, "multiprocessors": card.multiprocessors,
            "total_bytes": card.total_bytes, "board_bytes": card.board_bytes, "context_bytes": card.context_bytes,
            "estimated": card.estimated.iter().map(|figure| format!("{figure}_bytes")).collect::<Vec<_>>(),
        })
    };
    let cards: Vec<_> = Card::named().iter().map(describe).collect();
    let json = || text::json_indented(&json!({ "cards": cards }));
    io::stdout().write_all(if as_json { json()? } else { fit::render_cards(terminal::stdout_style()) }.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
