//! The options of PyTorch's allocator. They share one variable, which has two names, and only one of them is read.

use std::collections::BTreeMap;

use crate::format::Release;

/// Every release reads this one first.
const OLDER_NAME: &str = "PYTORCH_CUDA_ALLOC_CONF";
const NEWER_NAME: &str = "PYTORCH_ALLOC_CONF";
const FIRST_TO_READ_NEWER_NAME: Release = Release { major: 2, minor: 10 };

/// The assignment, for a shell, that adds `option` to those in force. None if it is among them.
pub(super) fn with_option(
    settings: &BTreeMap<String, String>,
    release: Option<Release>,
    option: &str,
) -> Option<String> {
    let (name, in_force) = match (settings.get(OLDER_NAME), settings.get(NEWER_NAME), release) {
        (Some(value), ..) => (OLDER_NAME, value.as_str()),
        (None, Some(value), Some(release)) if release >= FIRST_TO_READ_NEWER_NAME => (NEWER_NAME, value.as_str()),
        // Whichever release this is, it reads the older name, and so loses nothing.
        (None, Some(value), None) => (OLDER_NAME, value.as_str()),
        _ => (OLDER_NAME, ""),
    };
    let in_force = in_force.replace(char::is_whitespace, "");
    if in_force.split(',').any(|one| one == option) {
        return None;
    }
    let is_other = |one: &&str| !one.is_empty() && one.split(':').next() != option.split(':').next();
    let value = in_force.split(',').filter(is_other).chain([option]).collect::<Vec<_>>().join(",");
    let is_plain = value.chars().all(|one| one.is_ascii_alphanumeric() || "_:,.".contains(one));
    Some(if is_plain { format!("{name}={value}") } else { format!("{name}='{}'", value.replace('\'', r"'\''")) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advised(settings: &[(&str, &str)], version: &str) -> Option<String> {
        let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        with_option(&settings, Release::parse(version), "new:True")
    }

    #[test]
    fn the_name_is_the_one_that_is_read() {
        let newer = [(NEWER_NAME, "a:1")];
        assert_eq!(advised(&newer, "2.16.0+cu132").unwrap(), "PYTORCH_ALLOC_CONF=a:1,new:True");
        assert_eq!(advised(&newer, "2.6.0").unwrap(), "PYTORCH_CUDA_ALLOC_CONF=new:True");
        assert_eq!(advised(&newer, "unknown").unwrap(), "PYTORCH_CUDA_ALLOC_CONF=a:1,new:True");
        let both = [(NEWER_NAME, "new:True"), (OLDER_NAME, "b:2")];
        assert_eq!(advised(&both, "2.16.0").unwrap(), "PYTORCH_CUDA_ALLOC_CONF=b:2,new:True");
    }

    #[test]
    fn an_option_is_given_once_and_a_list_is_quoted() {
        assert_eq!(advised(&[(OLDER_NAME, "a:1, new:True")], "2.6.0"), None);
        let advice = advised(&[(OLDER_NAME, "new:False,a:[256:1,>:4]")], "2.6.0");
        assert_eq!(advice.unwrap(), "PYTORCH_CUDA_ALLOC_CONF='a:[256:1,>:4],new:True'");
    }
}
