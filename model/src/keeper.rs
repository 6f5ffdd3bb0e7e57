//! What keeps a block, when that was looked for, and the ways in which memory is kept for nothing.

named! {
    KeeperKind {
        /// The tensors or arrays at a path.
        Variable = "variable",
        /// The autograd graphs of the tensors at a path.
        Graph = "graph",
        /// Objects that nothing reaches, which wait for Python's collector.
        Garbage = "garbage",
        /// Something outside Python's objects, or what a search that was cut short did not reach.
        Native = "native",
    }
}

named! {
    /// Why a search for keepers ran.
    Occasion {
        /// A step or a pass had ended, or blocks had piled up in a program that has neither.
        Round = "round",
        /// The first backward pass was about to begin.
        Backward = "backward",
        /// A model in `eval()` had recorded a graph.
        Evaluation = "evaluation",
        Request = "request",
        Failure = "failure",
    }
}

named! {
    WasteKind {
        /// A graph that nothing runs backward.
        UnusedGraph = "unused-graph",
        /// The gradients of parameters that no optimizer has, and what is saved to compute them.
        UnusedGradients = "unused-gradients",
        SecondCopy = "second-copy",
        Garbage = "garbage",
        /// A tensor that is far smaller than the block which it keeps.
        SmallView = "small-view",
    }
}
