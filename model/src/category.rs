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
        /// Anything else made in a forward pass, a backward pass or an optimizer's step, outputs included.
        Temporaries = "temporaries",
        /// Made anywhere else.
        Other = "other",
    }
}

named! {
    Phase {
        Forward = "forward",
        Backward = "backward",
        Optimizer = "optimizer",
    }
}
