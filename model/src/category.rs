//! What a block is for, and the part of a training step in which something happened.

named! {
    /// A block has the first of these that is ever true of it.
    Category {
        /// A module's, frozen or not, sharded or gathered.
        Parameters = "parameters",
        Buffers = "buffers",
        /// A parameter's `grad`.
        Gradients = "gradients",
        /// In an optimizer's state.
        Optimizer = "optimizer",
        /// An argument of the outermost module.
        Inputs = "inputs",
        /// Kept by cuBLAS, cuDNN or the like for its own use.
        Workspace = "workspace",
        /// A bucket or buffer of DDP or FSDP.
        Communication = "communication",
        /// Saved for the backward pass.
        Activations = "activations",
        /// A language model's keys and values, as vLLM, Transformers or llama.cpp keeps them.
        KvCache = "kv-cache",
        /// Anything else made in a forward pass, a backward pass or an optimizer's step, outputs included.
        Temporaries = "temporaries",
        /// Made anywhere else.
        Other = "other",
    }
}

/// How the path of Transformers' file of caches ends. Those grow with a request, where a server's is made at its start.
pub const TRANSFORMERS_CACHES: &str = "/transformers/cache_utils.py";

/// Whether a Python frame is one beneath which only a key-value cache is made.
pub fn makes_kv_cache(function: &[u8], file: &[u8]) -> bool {
    let has = |text: &[u8], part: &[u8]| text.windows(part.len()).any(|window| window == part);
    let allocates = has(function, b"allocate") && has(function, b"kv_cache");
    file.ends_with(TRANSFORMERS_CACHES.as_bytes())
        || (has(file, b"/vllm/") && (allocates || file.ends_with(b"/extensible_kv_cache.py")))
}

named! {
    Phase {
        Forward = "forward",
        Backward = "backward",
        Optimizer = "optimizer",
    }
}
