//! A file name with `%h`, `%p`, `%j` and `%r` in it, so that each task of a cluster job writes a file of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::{env, process};

use gpualloc_stats::rank::Rank;

use crate::track::job;

#[derive(Clone, Debug)]
pub struct Pattern(pub PathBuf);

impl Pattern {
    pub fn parse(text: OsString) -> Result<Self, String> {
        let number = |name: &[u8]| env::var(OsStr::from_bytes(name)).ok()?.trim().parse::<u64>().ok();
        let rank = Rank::from_variables(|name| number(name.to_bytes())?.try_into().ok());
        let value = |letter| match letter {
            b'h' => Some(job::host()),
            b'p' => Some(process::id().to_string()),
            b'j' => Some(number(b"SLURM_JOB_ID").unwrap_or(0).to_string()),
            b'r' => Some(rank.and_then(|rank| rank.global(None)).unwrap_or(0).to_string()),
            b'%' => Some("%".into()),
            _ => None,
        };
        let (mut bytes, mut expanded) = (text.into_vec().into_iter(), Vec::new());
        while let Some(byte) = bytes.next() {
            match byte {
                b'%' => expanded.extend(bytes.next().and_then(value).ok_or(UNKNOWN)?.bytes()),
                _ => expanded.push(byte),
            }
        }
        Ok(Self(OsString::from_vec(expanded).into()))
    }
}

const UNKNOWN: &str = "after % use h (host), p (pid), j (Slurm job), r (rank), or % for the sign itself";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_replaced_and_unknown_ones_refused() {
        let expand = |text: &str| Pattern::parse(text.into()).map(|pattern| pattern.0);
        assert_eq!(expand("a-%p-100%%p.json"), Ok(format!("a-{}-100%p.json", process::id()).into()));
        assert!(expand("%x").is_err() && expand("a%").is_err());
    }
}
