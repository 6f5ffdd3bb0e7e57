//! Turns the lists in symbols/ into exports.
//!
//! A line `[behaviour ARGUMENTS]` names a function of src/behaviours.rs, and the names after it call that function.
//! Names are expanded as a shell does: `a{b,c}` is `ab` and `ac`.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=symbols");
    let mut lists = fs::read_dir("symbols")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    lists.sort();
    let mut code = String::new();
    for list in lists {
        let mut call = String::new();
        for line in fs::read_to_string(list)?.lines().filter(|line| !line.starts_with('#')) {
            if let Some(heading) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
                let (behaviour, arguments) = heading.split_once(' ').unwrap_or((heading, ""));
                call = format!("{behaviour}({arguments})");
                continue;
            }
            for name in line.split_whitespace().flat_map(expand) {
                writeln!(code, "stub!({name}: {call});").map_err(io::Error::other)?;
            }
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?).join("stubs.rs"), code)
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((head, (choices, tail))) =
        pattern.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)))
    else {
        return vec![pattern.to_owned()];
    };
    choices.split(',').flat_map(|choice| expand(&format!("{head}{choice}{tail}"))).collect()
}
