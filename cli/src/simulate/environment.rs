//! The variables that make programs find the simulated libraries and run on them.

use std::ffi::OsString;
use std::path::Path;

/// Set unless the user has set them.
const DEFAULTS: &[(&str, &str)] = &[
    // JAX would check the versions of libraries that are only stubs.
    ("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1"),
    // A simulated machine is in no cloud, so nothing need ask a metadata service.
    ("TPU_SKIP_MDS_QUERY", "1"),
    ("NO_GCE_CHECK", "true"),
    // It would tell its makers of a card that is not there.
    ("VLLM_NO_USAGE_STATS", "1"),
];

/// XLA would time kernels that do nothing, and record them in graphs that the simulated driver cannot build.
const XLA_FLAGS: &str = "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer=";

pub fn for_child(libraries: &Path, inherited: impl Fn(&str) -> Option<OsString>) -> Vec<(OsString, OsString)> {
    let mut search_path = OsString::from(libraries);
    // An empty entry would mean the current folder.
    if let Some(rest) = inherited("LD_LIBRARY_PATH").filter(|rest| !rest.is_empty()) {
        search_path.push(":");
        search_path.push(rest);
    }
    let unset = DEFAULTS.iter().filter(|(name, _)| inherited(name).is_none());
    let mut variables: Vec<_> = unset.map(|&(name, value)| (name.into(), value.into())).collect();
    variables.push(("LD_LIBRARY_PATH".into(), search_path));
    variables.extend(xla_flags(inherited("XLA_FLAGS").unwrap_or_default()).map(|flags| ("XLA_FLAGS".into(), flags)));
    variables
}

/// The user's flags come last, and so win. A value that is not flags names a file, and is left alone.
fn xla_flags(users: OsString) -> Option<OsString> {
    let users = users.to_str()?.trim();
    (users.is_empty() || users.starts_with("--")).then(|| format!("{XLA_FLAGS} {users}").trim_end().into())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn given(inherited: &[(&str, &str)]) -> HashMap<OsString, OsString> {
        let lookup = |name: &str| inherited.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        for_child("/sim".as_ref(), lookup).into_iter().collect()
    }

    #[test]
    fn what_the_user_set_is_kept() {
        let variables = given(&[("LD_LIBRARY_PATH", "/mine"), ("XLA_FLAGS", "--mine"), ("NO_GCE_CHECK", "false")]);
        assert_eq!(variables[&OsString::from("LD_LIBRARY_PATH")], "/sim:/mine");
        assert_eq!(variables[&OsString::from("XLA_FLAGS")], *format!("{XLA_FLAGS} --mine"));
        assert!(!variables.contains_key(&OsString::from("NO_GCE_CHECK")));
        assert!(!given(&[("XLA_FLAGS", "flags.txt")]).contains_key(&OsString::from("XLA_FLAGS")));
    }

    #[test]
    fn an_empty_search_path_does_not_add_the_current_folder() {
        assert_eq!(given(&[("LD_LIBRARY_PATH", "")])[&OsString::from("LD_LIBRARY_PATH")], "/sim");
    }
}
