//! Saves a report, and reads it back however it was saved again on the way.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, Builder};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{FORMAT, Report, VERSION};
use crate::text::{Size, write_json_line};

const LARGEST_FILE_BYTES: u64 = 2 << 30;

/// Enough of a file to tell that it is something else, without reading the rest.
const HEAD_BYTES: u64 = 4096;

const MOST_THREADS: usize = 16;

const HOW_TO_SAVE: &str = "`gpualloc run -o FILE` saves one";

/// One line of JSON.
pub fn write(report: &Report, to: &mut dyn Write) -> io::Result<()> {
    write_json_line(report, to)
}

/// The one report in a file. `-` is standard input.
pub fn read(path: &Path) -> Result<Report> {
    match <[Report; 1]>::try_from(read_all(path)?) {
        Ok([report]) => Ok(report),
        Err(reports) => bail!(
            "cannot read {}: it lists {} jobs; `gpualloc stats PID -o FILE` saves one",
            name_of(path),
            reports.len()
        ),
    }
}

/// Every report in these files, which are read on all cores: a large job has a thousand.
pub fn read_many(paths: &[PathBuf]) -> Result<Vec<Report>> {
    let mut seen = HashSet::new();
    let paths: Vec<&PathBuf> = paths.iter().filter(|path| seen.insert(*path)).collect();
    let cores = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let read_share = |share: &[&PathBuf]| share.iter().map(|path| read_all(path)).collect::<Result<Vec<_>>>();
    thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(cores).max(1));
        // A login node may refuse more threads, and then this one does the work.
        let readers: Vec<_> =
            shares.map(|share| (share, Builder::new().spawn_scoped(scope, move || read_share(share)))).collect();
        let mut reports = Vec::new();
        for (share, reader) in readers {
            let read = reader.map_or_else(|_| read_share(share), |reader| reader.join().expect("a reader panicked"));
            reports.extend(read?.into_iter().flatten());
        }
        Ok(reports)
    })
}

/// The file starts as a report is written, or else reads as one: a tool may have sorted its keys.
pub fn is_saved_at(path: &Path, head: &[u8]) -> bool {
    head.starts_with(format!("{{\"format\":\"{FORMAT}\"").as_bytes()) || read_all(path).is_ok()
}

/// The report in a file, or all of them if it is the list that `stats --json` prints. There is at least one.
fn read_all(path: &Path) -> Result<Vec<Report>> {
    load(path).and_then(|bytes| parse(&decode(&bytes))).with_context(|| format!("cannot read {}", name_of(path)))
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

fn load(path: &Path) -> Result<Vec<u8>> {
    if path == Path::new("-") {
        return load_from(io::stdin().lock(), 0);
    }
    let file = File::open(path)?;
    let found = file.metadata()?;
    ensure!(!found.is_dir(), "it is a folder; name the reports in it, as in {}", path.join("*.json").display());
    load_from(file, found.len())
}

fn load_from(mut source: impl Read, expected_bytes: u64) -> Result<Vec<u8>> {
    let too_large = || anyhow!("it is too large for a report (the limit is {})", Size(LARGEST_FILE_BYTES));
    ensure!(expected_bytes <= LARGEST_FILE_BYTES, too_large());
    let mut bytes = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    check_head(&bytes)?;
    bytes.reserve(expected_bytes as usize);
    source.take(LARGEST_FILE_BYTES).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE_BYTES, too_large());
    Ok(bytes)
}

fn check_head(head: &[u8]) -> Result<()> {
    ensure!(!head.starts_with(b"\x1f\x8b"), "it is compressed; try `zcat FILE | gpualloc report -`");
    match decode(head).trim_start().chars().next() {
        None | Some('{' | '[') => Ok(()),
        Some('<') => bail!("it is a web page or XML, not a gpualloc report in JSON; {HOW_TO_SAVE}"),
        Some(_) => bail!("it is not JSON, so not a gpualloc report; {HOW_TO_SAVE}"),
    }
}

/// UTF-8, or what its byte order mark says: PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

fn parse(text: &str) -> Result<Vec<Report>> {
    ensure!(!text.trim_start().is_empty(), "it is empty; {HOW_TO_SAVE}");
    let reports = one_or_many::<Report>(text).or_else(|error| {
        let is_spelling = error.to_string().starts_with("invalid type: floating point");
        is_spelling.then(|| with_whole_numbers(text)).flatten().ok_or_else(|| explain(text, &error))
    })?;
    ensure!(!reports.is_empty(), "it is an empty list, with no report in it; {HOW_TO_SAVE}");
    for report in &reports {
        check_kind(Some(&report.format), Some(report.version.into()))?;
    }
    Ok(reports)
}

/// A value, a list of them, or several in a row as `cat` joins them.
fn one_or_many<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<Vec<T>> {
    if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::Deserializer::from_str(text).into_iter().collect()
    }
}

/// Tools that have only floats save 512 as `512.0` or `5.12e2`.
fn with_whole_numbers(text: &str) -> Option<Vec<Report>> {
    fn make_whole(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(make_whole),
            Value::Object(entries) => entries.values_mut().for_each(make_whole),
            Value::Number(number) if number.is_f64() => {
                let whole = number.as_f64().filter(|float| (*float as i64) as f64 == *float);
                *number = whole.map_or(number.clone(), |float| (float as i64).into());
            }
            _ => {}
        }
    }
    let mut values = Value::Array(one_or_many(text).ok()?);
    make_whole(&mut values);
    serde_json::from_str(&values.to_string()).ok()
}

/// The keys that every version has.
#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    format: Value,
    #[serde(default)]
    version: Value,
}

/// Another format or version fails to parse too, and is the more useful thing to be told.
fn explain(text: &str, error: &serde_json::Error) -> anyhow::Error {
    match one_or_many::<Kind>(text) {
        Err(cause) if cause.is_eof() => anyhow!("it is truncated after {}; copy it again", Size(text.len() as u64)),
        Err(cause) if cause.is_syntax() => anyhow!("it is not valid JSON: {cause}"),
        Err(_) => foreign(),
        Ok(kinds) => {
            let wrong = kinds.iter().find_map(|kind| check_kind(kind.format.as_str(), kind.version.as_u64()).err());
            // The error quotes the value, which can be of any length.
            let cause = error.to_string();
            let cause = if cause.len() > 200 { format!("a wrong value at line {}", error.line()) } else { cause };
            wrong.unwrap_or_else(|| anyhow!("the report is damaged: {cause}"))
        }
    }
}

fn foreign() -> anyhow::Error {
    anyhow!("it is JSON, but not a gpualloc report; {HOW_TO_SAVE}")
}

fn check_kind(format: Option<&str>, version: Option<u64>) -> Result<()> {
    ensure!(format == Some(FORMAT), foreign());
    match version {
        None | Some(0) => bail!("the report is damaged: its version is not a whole number from 1"),
        Some(version) if version > VERSION.into() => {
            bail!("it is a version {version} report, newer than this gpualloc reads ({VERSION}); upgrade gpualloc")
        }
        Some(_) => Ok(()),
    }
}
