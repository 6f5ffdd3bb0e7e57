//! The questions that the simulated cuDNN puts to the real one, each as a line of JSON, and the numbers of
//! cudnn_graph.h that both sides use.
//!
//! From 9.8 on, cuDNN chooses its engines for a card that is only described to it. It does so in a process of its own,
//! since it needs NVIDIA's other libraries where the program has the simulator's.

use serde::{Deserialize, Serialize};

/// Names gpualloc's own file. Started under [`ANSWERER`], with the paths of a driver and of cuDNN, that answers.
pub const ANSWERER_VARIABLE: &str = "GPUALLOC_SIM_ANSWERER";
pub const ANSWERER: &str = "gpualloc-cudnn";
/// Names the folder in which answers are kept.
pub const FOLDER_VARIABLE: &str = "GPUALLOC_SIM_ANSWERS";
pub const FILE_PREFIX: &str = "cudnn-";

/// `cudnnBackendDescriptorType_t`.
pub mod kinds {
    pub const ENGINE: u32 = 2;
    pub const CONFIGURATION: u32 = 3;
    pub const HEURISTICS: u32 = 4;
    pub const PLAN: u32 = 5;
    pub const VARIANT_PACK: u32 = 16;
    pub const DEVICE: u32 = 38;
}

/// `cudnnBackendAttributeName_t`.
pub mod names {
    pub const HEURISTICS_MODE: u32 = 200;
    pub const HEURISTICS_GRAPH: u32 = 201;
    pub const HEURISTICS_RESULTS: u32 = 202;
    pub const HEURISTICS_DEVICE: u32 = 204;
    pub const CONFIGURATION_ENGINE: u32 = 300;
    pub const CONFIGURATION_WORKSPACE: u32 = 303;
    pub const PLAN_CONFIGURATION: u32 = 401;
    pub const PLAN_WORKSPACE: u32 = 402;
    pub const PLAN_DEVICE: u32 = 407;
    pub const GRAPH_ENGINE_COUNT: u32 = 802;
    pub const ENGINE_INDEX: u32 = 1301;
    pub const ENGINE_NUMERICAL_NOTES: u32 = 1303;
    pub const ENGINE_BEHAVIOUR_NOTES: u32 = 1305;
    pub const DEVICE_JSON: u32 = 2702;
}

/// `cudnnBackendAttributeType_t`.
pub mod types {
    pub const HANDLE: u32 = 0;
    pub const BOOLEAN: u32 = 2;
    pub const INT64: u32 = 3;
    pub const DOUBLE: u32 = 5;
    pub const POINTER: u32 = 6;
    pub const NUMERICAL_NOTE: u32 = 11;
    pub const DESCRIPTOR: u32 = 15;
    pub const BEHAVIOUR_NOTE: u32 = 19;
    pub const INT32: u32 = 23;
    pub const CHAR: u32 = 24;
    pub const FRACTION: u32 = 26;

    /// All that are not named are enumerations, or of their size.
    pub fn bytes(of: u32) -> usize {
        match of {
            BOOLEAN | CHAR => 1,
            HANDLE | INT64 | DOUBLE | POINTER | DESCRIPTOR => 8,
            FRACTION => 16,
            _ => 4,
        }
    }
}

/// A descriptor of the graph interface, with all that has been set on it.
#[derive(Clone, Hash, PartialEq, Serialize, Deserialize)]
pub struct Descriptor {
    pub kind: u32,
    pub attributes: Vec<(u32, Value)>,
}

#[derive(Clone, Hash, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// A type, and its elements.
    Plain(u32, Vec<u8>),
    Descriptors(Vec<Descriptor>),
}

#[derive(Hash, Serialize, Deserialize)]
pub struct Question {
    /// As cuDNN's own JSON.
    pub card: String,
    pub heuristics: Descriptor,
    /// Without a place among the engines, it asks for all of those. With one, it asks for that one's workspace.
    pub place: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    /// In the order in which cuDNN recommends them. At least one has a plan.
    Engines(Vec<Engine>),
    WorkspaceBytes(u64),
    /// cuDNN makes no plan of that engine.
    NoPlan,
    /// This cuDNN is too old, or does not know the card or the graph.
    Unknown,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Engine {
    pub index: i64,
    pub numerical_notes: Vec<u32>,
    pub behaviour_notes: Vec<u32>,
}
