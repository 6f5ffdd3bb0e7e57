"""Counts a try's steps, and decides when its job may be shortened and when it has been seen for long enough."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from gpualloc_sim import driver, schedule, source
from gpualloc_sim.seen import IS_WHOLE_JOB, evidence

# A program takes its steps one by one until it has had this many, or its kernels have run out. That is about half a
# minute, and does not depend on the machine's speed.
MOST_STEPS = 20_000
MOST_KERNELS = 1_000_000
FEWEST_STEPS = 20
# It may take this many times as long, to reach a step at which its code does something new, or its loop ends.
AWAITING = 2
# It awaits nothing once it has written this much after its first steps, since its checkpoints could fill the disk.
MOST_WRITTEN_BYTES = 4 << 30
# Later epochs still evaluate in full, and loading that is most of their time. This is about 3,000 photographs.
MOST_LATE_ELEMENTS = 500_000_000
# Its code is read again after at most this many steps, since another stage may have begun.
READ_EVERY = 200
# By then it has made its optimizer's state, and taken two steps beside that.
START_STEPS = 3
# Logging, accumulation and the like give steps of equal inputs up to this many sizes.
USUAL_SIZES = 8
# The largest step is no rare one if it has come this often, and first in the earlier half.
COMMON_COUNT = 3


def has_peers() -> bool:
    """Real ranks must all do the same, or they would wait for each other."""
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "GPUALLOC_SIM_WORLD" not in os.environ


def _has_spent(part: float, steps_before: int = 0, kernels_before: int = 0) -> bool:
    has_steps = evidence.steps - steps_before >= part * MOST_STEPS
    return has_steps or driver.kernels_run() - kernels_before >= part * MOST_KERNELS


def _allocators_count(name: str, pool: str, kind: str) -> int:
    import torch

    return int(torch.cuda.memory_stats_as_nested_dict().get(name, {}).get(pool, {}).get(kind, 0))


def _written_bytes() -> int:
    with contextlib.suppress(OSError), open("/proc/self/io") as counts:
        return next(int(line.split()[1]) for line in counts if line.startswith("wchar"))
    return 0


class Sizes:
    """The bytes that each round of work has asked for."""

    def __init__(self) -> None:
        self.counts: collections.Counter[int] = collections.Counter()
        self.before: int | None = None
        # The largest, and the step in which it first came.
        self.largest = self.largest_at = 0
        # The same for the most that several in a row have asked for, which no evaluation or first update raises.
        self.level = self.rose_at = 0
        self.latest: collections.deque[int] = collections.deque([0], maxlen=START_STEPS)

    def end_round(self) -> None:
        now = _allocators_count("requested_bytes", "all", "allocated")
        if self.before is not None:
            self.counts[size := now - self.before] += 1
            self.latest.append(size)
            if size > self.largest:
                self.largest, self.largest_at = size, evidence.steps
            if min(self.latest) > self.level:
                self.level, self.rose_at = min(self.latest), evidence.steps - START_STEPS + 1
        self.before = now

    def has_stayed_up(self) -> bool:
        """They rose late, and most rounds since have been alike."""
        since = evidence.steps - self.rose_at
        return self.rose_at > FEWEST_STEPS and self.counts[self.level] > max(since / 2, FEWEST_STEPS)

    def may_get_larger(self) -> bool:
        is_settled = self.counts[self.largest] >= COMMON_COUNT and self.largest_at <= evidence.steps / 2
        return len(self.counts) > USUAL_SIZES and not is_settled


class Steps:
    def __init__(self) -> None:
        # By the optimizer's id: how many kernels had run when its last step ended.
        self.kernels_after: dict[int, int] = {}
        # The ids of those that have stepped in this iteration.
        self.stepped: set[int] = set()
        self.sizes = Sizes()
        # How often the job has become another since its start: by a new optimizer, or by keeping more large blocks.
        self.changes = self.most_blocks = 0
        # Whether a data loader feeds the steps. It then knows what is left to see.
        self.has_loader = False
        # Of the batches that it has given after its whole epochs.
        self.late_elements = 0
        # A trainer sets these two.
        self.hooks: Callable[[], list[schedule.Hook]] = list
        self.last_step: float = schedule.FARTHEST
        # What ran in the first step had no optimizer's state beside it.
        self.schedule, self.loops = schedule.Schedule(first=2), schedule.OuterLoops()
        # The steps at which its code was last read, and is next.
        self.read_at, self.next_read_at = 0, FEWEST_STEPS
        self.written_at_first = 0
        self.generators: list[source.Generator] = []
        # The steps and kernels so far, when the job was first free to be shortened.
        self.shortened_at: tuple[int, int] | None = None

    def may_shorten(self, part: float = 1, awaits: bool = True) -> bool:
        """Whether it has had that part of the steps that are taken one by one, and nothing within reach is awaited."""
        if not IS_WHOLE_JOB or evidence.steps < FEWEST_STEPS or not _has_spent(part):
            return False
        reach = AWAITING * min(MOST_STEPS, MOST_KERNELS * evidence.steps / max(driver.kernels_run(), 1))
        # What follows an event is foreseen only after it.
        awaited = self.schedule.next_event(self.read_at - schedule.DELAY, min(reach, self.last_step))
        is_end_near = evidence.steps < self.schedule.end <= reach
        return not (awaits and (awaited or is_end_near)) or self._is_costly()

    def before(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        if not has_closure and self.kernels_after.get(id(optimizer)) == driver.kernels_run():
            evidence.idle_steps += 1
            return
        if id(optimizer) in self.stepped or not self.stepped:
            self.stepped.clear()
            evidence.steps, evidence.has_steps = evidence.steps + 1, True
            self.sizes.end_round()
            if IS_WHOLE_JOB and self.next_read_at - evidence.steps < schedule.SAMPLES:
                self._read_code()
        self.stepped.add(id(optimizer))

    def after(self, optimizer: Any, *_arguments: Any) -> None:
        blocks = _allocators_count("allocation", "large_pool", "current")
        is_changed = blocks > self.most_blocks or id(optimizer) not in self.kernels_after
        self.changes += is_changed and evidence.steps > START_STEPS
        self.most_blocks = max(self.most_blocks, blocks)
        self.kernels_after[id(optimizer)] = driver.kernels_run()
        evidence.set_unseen("no-steps", None)
        event = self.schedule.next_event(evidence.steps - schedule.DELAY, self.last_step)
        later = event and (
            f"{event[1]} does something new at about step {event[0]:,}; "
            f"give --steps {event[0] + FEWEST_STEPS} to reach that"
        )
        evidence.set_unseen("later-step", later)
        if not evidence.is_enough and self._is_time_to_end():
            self._end()
        evidence.save()

    @source.uncollected()
    def _read_code(self) -> None:
        if not self.schedule.samples:
            self.generators = source.generators()
        running = source.running()
        self.loops.note(running)
        self.schedule.samples.append(schedule.repeated([*running, *source.paused(self.generators)], self.hooks()))
        if (now := evidence.steps) == self.next_read_at:
            self.schedule.foresee(now, self.sizes.rose_at)
            event_at, _ = self.schedule.next_event(now - schedule.DELAY) or (schedule.FARTHEST, "")
            self.read_at, self.next_read_at = now, min(2 * now, now + READ_EVERY, max(event_at, now) + schedule.SAMPLES)
        if now == FEWEST_STEPS:
            self.written_at_first = _written_bytes()

    def _is_costly(self) -> bool:
        return self.late_elements > MOST_LATE_ELEMENTS or _written_bytes() - self.written_at_first > MOST_WRITTEN_BYTES

    def _is_time_to_end(self) -> bool:
        if self.late_elements and self._is_costly():
            return True
        if not self.may_shorten():
            return False
        self.shortened_at = self.shortened_at or (evidence.steps, driver.kernels_run())
        return not self.has_loader or _has_spent(1, *self.shortened_at)

    @source.uncollected()
    def _end(self) -> None:
        unseen = {"later-epoch": self.loops.later_round()}
        if place := self.loops.sequel():
            unseen["later-code"] = f"{place} comes after its training loop, and had not run yet"
        is_foreseen = self.schedule.next_event(self.sizes.rose_at - START_STEPS, self.sizes.rose_at + START_STEPS)
        if self.sizes.has_stayed_up() and not is_foreseen:
            unseen["larger-step"] = f"its steps became larger at about step {self.sizes.rose_at:,}, and may do so again"
        elif not self.has_loader and self.sizes.may_get_larger():
            unseen["larger-step"] = "its steps differ in size, and a later one may be larger"
        advice = "give --steps the length of the job"
        evidence.unseen.update({kind: f"{what}; {advice}" for kind, what in unseen.items() if what})
        evidence.is_enough = True


steps = Steps()


def watch_optimizers(module: Any) -> None:
    make = module.Optimizer.__init__

    @functools.wraps(make)
    def noting(*args: Any, **kwargs: Any) -> None:
        make(*args, **kwargs)
        if not steps.kernels_after:
            evidence.unseen["no-steps"] = (
                "it made an optimizer and took no step, as when it resumes from a finished checkpoint; let it train"
            )
            evidence.save()

    module.Optimizer.__init__ = noting
    module.register_optimizer_step_pre_hook(steps.before)
    module.register_optimizer_step_post_hook(steps.after)
