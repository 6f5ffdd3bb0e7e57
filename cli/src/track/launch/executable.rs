//! Finds the command's file, and tells whether a library can be injected into it.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};
use rustix::fs::Access;
use rustix::process::{getgid, getuid};

use crate::exit::Status;

const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub struct Executable {
    /// Why the loader will not inject the tracker.
    pub obstacle: Option<&'static str>,
    /// It uses another C library, whose loader would try to load the tracker and fail.
    pub foreign_libc: bool,
}

impl Executable {
    pub fn find(name: &OsStr) -> Result<Self> {
        let candidates: Vec<PathBuf> = match name.as_bytes() {
            [] => Vec::new(),
            bytes if bytes.contains(&b'/') => vec![name.into()],
            _ => env::split_paths(&env::var_os("PATH").unwrap_or(DEFAULT_PATH.into()))
                .map(|folder| folder.join(name))
                .collect(),
        };
        let runnable = |path: &&PathBuf| path.is_file() && rustix::fs::access(*path, Access::EXEC_OK).is_ok();
        if let Some(path) = candidates.iter().find(runnable) {
            return Ok(Self::inspect(&interpreter(path).unwrap_or(path.clone())));
        }
        let shown = name.to_string_lossy();
        Err(match candidates.iter().find(|path| path.exists()) {
            Some(path) if path.is_dir() => Status::CannotExecute.because(format!("cannot run {shown}: it is a folder")),
            Some(_) => {
                Status::CannotExecute.because(format!("cannot run {shown}: it is not executable{}", hint(&shown)))
            }
            None => Status::NotFound.because(format!("{shown}: command not found{}", hint(&shown))),
        })
    }

    /// For an error that only `exec` could find.
    pub fn refusal(name: &OsStr, error: &io::Error) -> anyhow::Error {
        let name = name.to_string_lossy();
        match error.kind() {
            io::ErrorKind::NotFound => {
                Status::NotFound.because(format!("cannot run {name}: its interpreter was not found"))
            }
            _ => Status::CannotExecute.because(format!("cannot run {name}: {error}")),
        }
    }

    fn inspect(path: &Path) -> Self {
        let loader = loader(path);
        let foreign_libc = matches!(&loader, Some(Loader::Named(name)) if name.contains("ld-musl"));
        let obstacle = match loader {
            _ if gains_privileges(path) => Some("it is setuid, setgid or has capabilities"),
            _ if foreign_libc => Some("it is linked to musl"),
            Some(Loader::None) => Some("it is statically linked"),
            Some(Loader::OtherMachine) => Some("it is built for another processor"),
            _ => None,
        };
        Self { obstacle, foreign_libc }
    }
}

fn hint(name: &str) -> String {
    match name {
        _ if name.ends_with(".py") && !name.contains(' ') => format!("; try: gpualloc run -- python {name}"),
        _ if name.contains(' ') => "; give the command and its arguments as separate words".into(),
        _ if !name.contains('/') && Path::new(name).is_file() => format!("; try ./{name}"),
        _ => String::new(),
    }
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let word = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(OsStr::from_bytes(word).into())
}

fn gains_privileges(path: &Path) -> bool {
    let changes_user = fs::metadata(path).is_ok_and(|file| {
        (file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw())
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw())
    });
    changes_user || (!getuid().is_root() && rustix::fs::getxattr(path, "security.capability", &mut [0u8; 64]).is_ok())
}

enum Loader {
    Named(String),
    None,
    OtherMachine,
}

/// None if the file cannot be read, is not ELF, or is a loader itself.
fn loader(path: &Path) -> Option<Loader> {
    let file = ReadCache::new(File::open(path).ok()?);
    if object::FileKind::parse(&file).ok()? == object::FileKind::Elf32 {
        return Some(Loader::OtherMachine);
    }
    let header = FileHeader64::<LittleEndian>::parse(&file).ok()?;
    if header.e_machine(LittleEndian) != crate::system::arch::ELF_MACHINE {
        return Some(Loader::OtherMachine);
    }
    let segments = header.program_headers(LittleEndian, &file).ok()?;
    match segments.iter().find_map(|segment| segment.interpreter(LittleEndian, &file).ok()?) {
        Some(name) => Some(Loader::Named(String::from_utf8_lossy(name).into_owned())),
        None => (!path.file_name()?.as_bytes().starts_with(b"ld-")).then_some(Loader::None),
    }
}
