"""What a try of `gpualloc fit` has seen of its job. cli/src/fit/seen.rs reads it from a file for each process."""

from __future__ import annotations

import json
import os

# The try is to stand for the whole job, and may be shortened.
IS_WHOLE_JOB = "GPUALLOC_SIM_WHOLE_JOB" in os.environ


class Evidence:
    def __init__(self) -> None:
        self.steps = 0
        self.has_steps = False
        # Those with no kernel since the last, as when a script winds its scheduler forward.
        self.idle_steps = 0
        self.evaluations = 0
        self.epochs = 0
        self.skipped_batches = 0
        # The rest of an epoch was not loaded, since its batches so far had one shape.
        self.assumed_equal = False
        # This process decides when the try has seen enough.
        self.is_enough = False
        # By kind: what was not seen and is known to differ, and what would settle it.
        self.unseen: dict[str, str] = {}
        self.saved = "", ""

    def save(self) -> None:
        """The try may be killed at any moment, so each change is saved at once."""
        fields = {name: value for name, value in vars(self).items() if name not in ("steps", "saved")}
        path, text = os.path.join(os.environ["GPUALLOC_SIM_MACHINE"], f"seen-{os.getpid()}"), json.dumps(fields)
        if (path, text) != self.saved:
            self.saved = path, text
            with open(f"{path}.new", "w") as file:
                file.write(text)
            os.replace(f"{path}.new", path)

    def set_unseen(self, kind: str, sentence: str | None) -> None:
        if sentence is None:
            self.unseen.pop(kind, None)
        else:
            self.unseen[kind] = sentence


evidence = Evidence()
