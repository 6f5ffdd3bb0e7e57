//! Why an allocation failed for lack of memory.

named! {
    Cause {
        /// One step, or the model itself, needs more than there is.
        Size = "size",
        /// The pool had room, but in pieces that were too small.
        Fragmentation = "fragmentation",
        /// Someone else's process held the room.
        Neighbour = "neighbour",
        /// The framework's own limit was reached.
        Limit = "limit",
    }
}
