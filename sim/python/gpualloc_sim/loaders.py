"""Shortens a job's epochs, by leaving out each training batch that is no larger than one that it has taken.

That reaches the longest batch and the end of the epoch. Later epochs take only their first steps, unless those show
that the job has changed. The batches of an evaluation all run, since their results may pile up.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

from gpualloc_sim import batches, reads
from gpualloc_sim.seen import evidence
from gpualloc_sim.steps import START_STEPS, USUAL_SIZES, Sizes, has_peers, steps

# After this many batches of one shape, all others are taken to have it too.
EQUAL_BATCHES = 500
# Loading them is all that a skipped batch costs, but a stream may have no end.
MOST_BATCHES = 200_000
# The second has what the first left behind, such as an optimizer's state during an evaluation.
WHOLE_EPOCHS = 2


class Job:
    def __init__(self) -> None:
        # A trainer says when to begin, and sees to the evaluation itself. It may also know where the job ends.
        self.has_trainer = False
        self.trainer_says_skip = False
        self.most_batches: float = float("inf")
        self.batches = 0
        # These two are since the job last changed.
        self.largest, self.whole_epochs = batches.Largest(), 0
        self.changes = 0
        self.shapes: set[int] = set()
        self.sizes = Sizes()
        # Where each loader was made, and how many have run.
        self.places: list[str] = []
        self.loaders_run = 0

    def may_skip(self) -> bool:
        if self.has_trainer:
            return self.trainer_says_skip and not has_peers()
        return steps.may_shorten() and not has_peers() and not self.has_hidden_sizes()

    def has_hidden_sizes(self) -> bool:
        """As when a loader gives texts' numbers, and the loop looks them up."""
        return len(self.sizes.counts) > USUAL_SIZES * len(self.shapes) and self.sizes.may_get_larger()

    def note_unseen(self) -> None:
        varies = len(self.shapes) > 2 or (not self.has_trainer and self.has_hidden_sizes())
        longer = "its batches differ in size, and not all were seen; give --steps the length of an epoch"
        evidence.set_unseen("longer-batch", longer if varies and not evidence.epochs else None)
        is_waiting = len(self.places) > self.loaders_run and not self.has_trainer
        waiting = (
            f"one of its data loaders ({', '.join(dict.fromkeys(self.places))}) had not run yet, as for a later "
            "evaluation; give --steps enough to reach that"
        )
        evidence.set_unseen("later-loader", waiting if is_waiting else None)


job = Job()


class Epoch:
    """One pass over a loader."""

    def __init__(self) -> None:
        self.steps_before, self.taken, self.loaded = evidence.steps, 0, 0
        self.changes = steps.changes
        self.again: list[Any] = []

    def next(self, load: Callable[[], Any]) -> Any:
        if self.again:
            return self.again.pop()
        trains = evidence.steps > self.steps_before
        try:
            batch = self.next_to_train_on(load) if trains else load()
        except StopIteration:
            evidence.epochs += trains
            job.whole_epochs += trains and self.changes == steps.changes
            evidence.evaluations += not trains and evidence.steps > 0
            raise
        finally:
            job.note_unseen()
            evidence.save()
        self.taken += 1
        if evidence.skipped_batches and evidence.epochs >= WHOLE_EPOCHS:
            steps.late_elements += batches.elements(batch)
        return batch

    def next_to_train_on(self, load: Callable[[], Any]) -> Any:
        steps.has_loader = True
        job.sizes.end_round()
        if job.changes != steps.changes:
            job.changes, job.largest, job.whole_epochs = steps.changes, batches.Largest(), 0
        skips = job.may_skip() and evidence.steps - self.steps_before >= START_STEPS
        if skips and job.whole_epochs >= WHOLE_EPOCHS:
            evidence.skipped_batches += 1
            raise StopIteration
        while True:
            batch = load()
            measures = batches.measure(batch)
            self.loaded, job.batches = self.loaded + 1, job.batches + 1
            job.shapes.add(hash(frozenset(measures.items())))
            is_largest = job.largest.add(measures)
            if is_largest and job.whole_epochs >= WHOLE_EPOCHS:
                job.whole_epochs = WHOLE_EPOCHS - 1
            if is_largest or not skips:
                break
            evidence.skipped_batches += 1
            if self.loaded >= MOST_BATCHES:
                evidence.unseen["more-batches"] = (
                    f"its batches differ in size, and only the first {MOST_BATCHES:,} were seen; try it on the longest"
                )
            are_equal = len(job.shapes) == 1 and job.batches >= EQUAL_BATCHES
            evidence.assumed_equal |= are_equal
            if are_equal or self.loaded >= MOST_BATCHES or job.batches + 1 >= job.most_batches:
                raise StopIteration
        # Where gradients are accumulated, a step's later batches run beside them and its first does not.
        if skips and self.taken > 1.5 * (evidence.steps - self.steps_before):
            self.again.append(copy.copy(batch))
        return batch


def watch(module: Any) -> None:
    loader, iterator = module.DataLoader, module._BaseDataLoaderIter
    make, begin, advance = loader.__init__, loader.__iter__, iterator.__next__

    @functools.wraps(make)
    def made(*args: Any, **kwargs: Any) -> None:
        make(*args, **kwargs)
        # Accelerate's copy of a loader runs in its place.
        if "/accelerate/" not in sys._getframe(1).f_code.co_filename:
            job.places.append(reads.users_line())

    @functools.wraps(begin)
    def begun(self: Any) -> Any:
        job.loaders_run += not vars(self).get("_gpualloc_has_run", False)
        vars(self)["_gpualloc_has_run"] = True
        running = begin(self)
        running._gpualloc_epoch = Epoch()
        return running

    @functools.wraps(advance)
    def advanced(self: Any) -> Any:
        epoch = getattr(self, "_gpualloc_epoch", None)
        return epoch.next(functools.partial(advance, self)) if epoch else advance(self)

    loader.__init__, loader.__iter__, iterator.__next__ = made, begun, advanced
