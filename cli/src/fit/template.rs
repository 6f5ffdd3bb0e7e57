//! A command in which `{}` stands for a number.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const MARK: &[u8] = b"{}";
/// For a command that needs the two braces themselves.
const ESCAPED_MARK: &[u8] = b"{{}}";

pub struct Template(pub Vec<OsString>);

impl Template {
    pub fn words(&self) -> &[OsString] {
        &self.0
    }

    pub fn has_value(&self) -> bool {
        self.with(0) != self.with(1)
    }

    /// How many words there are from the first that has the number.
    pub fn varying_words(&self) -> usize {
        self.with(0).into_iter().zip(self.with(1)).skip_while(|(one, other)| one == other).count()
    }

    pub fn with(&self, value: u64) -> Vec<OsString> {
        self.0.iter().map(|word| replace(word, &value.to_string())).collect()
    }
}

fn replace(word: &OsStr, value: &str) -> OsString {
    let (mut rest, mut done) = (word.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let (taken, given) = match rest {
            _ if rest.starts_with(ESCAPED_MARK) => (ESCAPED_MARK.len(), MARK),
            _ if rest.starts_with(MARK) => (MARK.len(), value.as_bytes()),
            _ => (1, &rest[..1]),
        };
        done.extend(given);
        rest = &rest[taken..];
    }
    OsString::from_vec(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mark_is_replaced_and_a_doubled_one_is_kept() {
        let template = Template(["x", "{}", "--bs={},{}", "d={{}}", "{'n':{}}"].map(Into::into).into());
        assert_eq!(template.with(12), ["x", "12", "--bs=12,12", "d={}", "{'n':12}"]);
        assert!(template.has_value() && !Template(vec!["d={{}}".into()]).has_value());
    }
}
