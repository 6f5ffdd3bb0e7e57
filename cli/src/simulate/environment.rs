//! The variables that make programs find the simulated libraries and run on them.

use std::ffi::OsString;
use std::path::Path;

/// Set unless the user has set them.
const DEFAULTS: &[(&str, &str)] = &[
    // The simulated cuDNN has only the older convolution calls.
    ("TORCH_CUDNN_V8_API_DISABLED", "1"),
    // JAX would check the versions of libraries that are only stubs.
    ("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1"),
    // A simulated machine is in no cloud, so nothing need ask a metadata service.
    ("TPU_SKIP_MDS_QUERY", "1"),
    ("NO_GCE_CHECK", "true"),
];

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
    variables
}
