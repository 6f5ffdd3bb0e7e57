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

# A program takes its steps one by one until it has had this many, or its kernels have run out.
# Neither depends on the machine's speed. cli/src/fit/watch.rs has the same steps, for programs without PyTorch.
MOST_STEPS = 2_000
MOST_KERNELS = 1_000_000
FEWEST_STEPS = 20
# It may go on for this long if its code has something still to come. cli/src/fit/watch.rs allows for that.
MOST_AWAITED_STEPS = 20_000
MOST_AWAITED_KERNELS = 2_000_000
# It does not once it has written this much after its first steps, since its checkpoints could fill the disk.
MOST_WRITTEN_BYTES = 4 << 30
# Later epochs still evaluate in full, and loading that is most of their time. This is about 3,000 photographs.
MOST_LATE_ELEMENTS = 500_000_000
# Its code is read again after at most this many steps, since another stage may have begun.
READ_EVERY = 200
# By then it has made its optimizer's state, and taken two steps beside that.
START_STEPS = 3
# Logging, accumulation and the like give steps of equal inputs up to this many sizes.
USUAL_SIZES = 8
# The largest step is no rare one if it has come this often.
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
        self.largest = self.rose_at = 0

    def end_round(self) -> None:
        now = _allocators_count("requested_bytes", "all", "allocated")
        if self.before is not None:
            self.counts[now - self.before] += 1
            if now - self.before > self.largest:
                self.largest, self.rose_at = now - self.before, evidence.steps
        self.before = now

    def may_get_larger(self) -> bool:
        return len(self.counts) > USUAL_SIZES and self.counts[self.largest] < COMMON_COUNT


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
        # The steps and kernels so far, when the job was first free to be shortened.
        self.shortened_at: tuple[int, int] | None = None
        self.goes_on = False

    def may_shorten(self, part: float = 1, awaits: bool = True) -> bool:
        """Whether it has had that part of the steps that are taken one by one, and no step within reach is awaited."""
        if not IS_WHOLE_JOB or evidence.steps < FEWEST_STEPS or not _has_spent(part):
            return False
        reach = min(MOST_AWAITED_STEPS, MOST_AWAITED_KERNELS * evidence.steps / max(driver.kernels_run(), 1))
        # What follows an event is foreseen only after it.
        awaited = self.schedule.next_event(self.read_at - schedule.DELAY, min(reach, self.last_step))
        return not (awaits and awaited) or self._is_costly()

    def before(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        if not has_closure and self.kernels_after.get(id(optimizer)) == driver.kernels_run():
            evidence.idle_steps += 1
            return
        if id(optimizer) in self.stepped or not self.stepped:
            self.stepped.clear()
            evidence.steps += 1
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
            self._end_unless_more_is_near()
        evidence.save()

    @source.uncollected()
    def _read_code(self) -> None:
        running = source.running()
        self.loops.note(running)
        self.schedule.samples.append(schedule.repeated(running, self.hooks()))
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
    def _end_unless_more_is_near(self) -> None:
        """The job's end may be near, and that settles all."""
        may_go_on = evidence.steps < MOST_AWAITED_STEPS and driver.kernels_run() < MOST_KERNELS
        may_go_on &= not self._is_costly()
        if self.goes_on and may_go_on:
            return
        advice, unseen = "give --steps the length of the job", {}
        if later := self.loops.later_round():
            unseen["later-epoch"] = f"{later}; {advice}"
        if place := self.loops.sequel():
            unseen["later-code"] = f"{place} comes after its training loop, and had not run yet; {advice}"
        self.goes_on = may_go_on and bool(unseen or "later-step" in evidence.unseen)
        if not self.has_loader and self.sizes.may_get_larger():
            unseen["larger-step"] = f"its steps differ in size, and a later one may be larger; {advice}"
        if not self.goes_on:
            evidence.is_enough = True
            evidence.unseen.update(unseen)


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
