//! What a report can warn of. docs/counting.md tells users what each code means.

macro_rules! codes {
    (incomplete { $($gap:ident = $gap_name:literal,)* } complete { $($note:ident = $note_name:literal,)* }) => {
        named! {
            WarningCode { $($gap = $gap_name,)* $($note = $note_name,)* }
        }

        impl WarningCode {
            /// Whether it means that memory went uncounted, so that the report's `complete` is false.
            pub const fn clears_complete(self) -> bool {
                matches!(self, $(Self::$gap)|*)
            }
        }
    };
}

codes! {
    incomplete {
        NotInjected = "not-injected",
        StateDamaged = "state-damaged",
        StateUnavailable = "state-unavailable",
        Unattended = "unattended",
        Uncounted = "uncounted",
        UnknownFunction = "unknown-function",
        UntrackedProcess = "untracked-process",
    }
    complete {
        Growing = "growing",
        EndedByFit = "ended-by-fit",
        LayerMissing = "layer-missing",
        NoCudaActivity = "no-cuda-activity",
        OffDevice = "off-device",
        OutOfMemory = "out-of-memory",
        ProcessesFolded = "processes-folded",
        RankMissing = "rank-missing",
        SeparateRuns = "separate-runs",
        SimulatorGap = "simulator-gap",
        StillRunning = "still-running",
        StrayContext = "stray-context",
        TooManySites = "too-many-sites",
        TooManyThreads = "too-many-threads",
        Torn = "torn",
        UncomputedRead = "uncomputed-read",
        UnknownPython = "unknown-python",
        UntestedVersion = "untested-version",
    }
}
