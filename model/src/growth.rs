//! The verdicts on whether memory grows.

named! {
    GrowthVerdict {
        Growing = "growing",
        Steady = "steady",
        Unsure = "unsure",
    }
}

named! {
    /// Why a rise may or may not be growth.
    Uncertainty {
        FewRounds = "few-rounds",
        /// Blocks piled up as they do while a model is loaded or a server starts.
        MayBeLoading = "may-be-loading",
        /// The layers of one forward pass may have made them.
        MayBeOnePass = "may-be-one-pass",
        /// It has slowed down, paused or come back before, or it is a module's own state.
        MayBeCache = "may-be-cache",
        /// The blocks became larger, and so did some that are freed in each round.
        MayFollowInputs = "may-follow-inputs",
    }
}
