//! What names a card or a line in the saved format. Its comments become descriptions in the schema.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A GPU's name in NVML and in every process: "GPU-…", or "MIG-…" for a slice.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Uuid(pub String);

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

/// A Python frame has no `library`; a native one has.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// That line of the file. Only for the user's own code, and only if the file has not changed since it was loaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    pub library: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    pub live_bytes: u64,
    pub stack: Vec<Frame>,
}
