//! Why an allocation failed for lack of memory.

named! {
    Cause {
        /// One step, or the model itself, needs more than there is.
        Size = "size",
        /// Something kept accumulating.
        Growth = "growth",
        /// Memory was held for nothing.
        Waste = "waste",
        /// The input was far larger than any that had fitted.
        LargeInput = "large-input",
        /// What a failed attempt had taken was still held.
        EarlierFailure = "earlier-failure",
        /// The pool had room, but in pieces that were too small or on other streams.
        Fragmentation = "fragmentation",
        /// CUDA graphs or a `MemPool` kept the room.
        PrivatePools = "private-pools",
        /// Another framework or library in the process held the room.
        OtherLibrary = "other-library",
        /// Another process of the same job held the room.
        OwnJob = "own-job",
        /// Someone else's process held the room.
        Neighbour = "neighbour",
        /// The card's memory is the host's, and the host held the room.
        Host = "host",
        /// The framework's own limit was reached.
        Limit = "limit",
        /// The evidence does not decide.
        Unknown = "unknown",
    }
}
