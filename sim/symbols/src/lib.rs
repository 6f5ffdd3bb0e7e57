//! For build scripts: turns a crate's lists of functions into calls of its own macro `stubs!`, in `stubs.rs`.
//!
//! A line `[behaviour ARGUMENTS]` says what the functions that are named after it do. Names are expanded as a shell
//! does: `a{b,c}` is `ab` and `ac`.

use std::path::Path;
use std::{env, fs, io};

pub fn generate(folder: &str) -> io::Result<()> {
    println!("cargo::rerun-if-changed={folder}");
    let mut lists =
        fs::read_dir(folder)?.map(|entry| fs::read_to_string(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    lists.sort();
    let mut groups: Vec<String> = Vec::new();
    for line in lists.iter().flat_map(|list| list.lines()).filter(|line| !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            let (behaviour, arguments) = heading.split_once(' ').unwrap_or((heading, ""));
            groups.push(format!("{behaviour}({arguments}):"));
        } else if let Some(group) = groups.last_mut() {
            group.extend(line.split_whitespace().flat_map(expand).map(|name| format!(" {name}")));
        }
    }
    let code = format!("stubs! {{\n{};\n}}", groups.join(";\n"));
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
