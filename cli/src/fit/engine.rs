//! What a serving engine has said of itself: vLLM through the simulator's Python, and llama.cpp in its log.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// In the machine's folder. sim/python/gpualloc_sim/vllm_engine.py adds lines to it.
pub const FILE: &str = "engine";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Engine {
    pub kv_cache_tokens: Option<u64>,
    /// It has all its memory, and would now wait for requests.
    pub is_ready: bool,
    /// Why it will not serve from this card, for lack of memory.
    pub refusal: Option<String>,
    /// Any other, which the output of the server's front process would crowd out.
    pub error: Option<String>,
    /// In tokens: the longest request that it was to take, that its model can take, and that its cache might hold.
    pub context: Option<u64>,
    pub longest_context: Option<u64>,
    pub likely_context: Option<u64>,
}

impl Engine {
    /// With what the machine's folder has.
    pub fn and_told(self, machine: &Path) -> Self {
        let lines = fs::read_to_string(machine.join(FILE)).unwrap_or_default();
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).fold(self, |earlier, later: Self| Self {
            kv_cache_tokens: later.kv_cache_tokens.or(earlier.kv_cache_tokens),
            is_ready: earlier.is_ready || later.is_ready,
            refusal: earlier.refusal.or(later.refusal),
            error: earlier.error.or(later.error),
            context: later.context.or(earlier.context),
            longest_context: later.longest_context.or(earlier.longest_context),
            likely_context: later.likely_context.or(earlier.likely_context),
        })
    }

    /// Takes in a line of the program's output.
    pub fn hear(&mut self, line: &str) {
        if let Some((_, rest)) = line.split_once("llama_context: n_ctx ") {
            self.kv_cache_tokens = rest.trim_start_matches([' ', '=']).trim().parse().ok();
        } else if line.contains("llama_params_fit_impl: filling dense") {
            let reason = "llama.cpp found too little memory for the whole model, and would run a part of it on the CPU. \
                Give it a shorter context or a smaller quantisation, or choose that part yourself with -ngl.";
            self.refusal = Some(reason.to_owned());
        }
        self.is_ready |= self.kv_cache_tokens.is_some() && line.contains("load_model: initializing slots");
    }
}
