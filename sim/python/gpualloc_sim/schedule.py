"""Foresees what the user's own code does only later: at a certain step or epoch, or once its training loop is over.

A variable that rises evenly from round to round is a counter. Each statement that depends on one is worked out for the
rounds to come.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import re
import statistics
from collections.abc import Callable, Iterable
from typing import Any

from gpualloc_sim import source
from gpualloc_sim.formulas import ARITHMETIC, ERRORS, UNKNOWN, VARIABLE, Formulas

# Of the three rises between these, one may be the end of an epoch.
SAMPLES = 4
FARTHEST = 1_000_000
# A power of the counter gets slow to work out.
FARTHEST_POWER = 20_000
# What a statement has changed shows within this many steps.
DELAY = 2

# A function that a trainer calls as it goes, and its first arguments.
Hook = tuple[Any, list[Any]]


def repeated(running: list[source.Running], hooks: Iterable[Hook] = ()) -> Formulas:
    """Of the running loops, of what they are calling, and of the hooks."""
    found, is_in_loop = Formulas(), False
    for scope, body, around in running:
        loops: source.Block = [statement for statement, _ in around if isinstance(statement, source.LOOPS)]
        found.add(body if is_in_loop else loops[:1], scope)
        if loops and not is_in_loop:
            found.note_end(loops[0], scope)
        is_in_loop |= bool(loops)
    for function, args in hooks:
        if own := source.called(function, args, {}, UNKNOWN):
            found.add(own[1], own[0], calls=(own[1][0],))
    return found


def _rise(values: list[Any]) -> int:
    is_whole = all(type(each) is int for each in values)
    return statistics.median_low(after - before for before, after in zip(values, values[1:])) if is_whole else 0


class Schedule:
    def __init__(self, first: int) -> None:
        """What ran before the `first` round does not count as seen."""
        self.first = first
        # Of the latest rounds.
        self.samples: collections.deque[Formulas] = collections.deque(maxlen=SAMPLES)
        # By a statement's place and its new result: the round in which that comes.
        self.events: dict[tuple[str, Any], int] = {}
        self.uneventful: set[str] = set()
        # The round after the outermost loop's last, if that is known.
        self.end = FARTHEST

    def next_event(self, after: int, last: float = FARTHEST) -> tuple[int, str] | None:
        """Its round and its place."""
        return min(((at, place) for (place, _), at in self.events.items() if after < at <= last), default=None)

    def foresee(self, now: int, rose_at: int) -> None:
        """The steps last became larger in the round `rose_at`."""
        latest, counters = self.samples[-1], {}
        for name, value in latest.values.items():
            if rise := _rise([sample.values.get(name) for sample in self.samples]):
                counters[name] = f"({value - rise * now} + {rise} * n)"
        fall = -_rise([sample.rounds_left for sample in self.samples])
        left = min(FARTHEST, latest.rounds_left // fall + 1) if fall > 0 else FARTHEST
        self.end = now + left
        for formula, place in latest.places.items():
            text = re.sub(VARIABLE, lambda name: counters.get(name[0], name[0]), formula)
            constants = {name: latest.values[name] for name in re.findall(VARIABLE, text)}
            if text == formula or (key := f"{text} {constants}") in self.uneventful:
                continue
            with contextlib.suppress(*ERRORS):
                result = eval(f"lambda n: {text}", {**ARITHMETIC, **constants})
                ahead = min(left, FARTHEST_POWER) if re.search(r"\*\*|<<", text) else left
                if (at := self._first_news(result, now, ahead, rose_at)) is not None:
                    self.events.setdefault((place, result(at)), at)
                else:
                    self.uneventful.add(key)

    def _first_news(self, result: Callable[[int], Any], now: int, ahead: int, rose_at: int) -> int | None:
        firsts = {result(n): n for n in range(now, max(self.first, now - FARTHEST) - 1, -1)}
        has_run = any(each is True for each in firsts)
        only_counts = len({result(n) for n in range(now, now + 3)}) == 3
        has_changed_in_vain = max(rose_at, self.first) + DELAY < max(firsts.values(), default=0) <= now - SAMPLES
        if has_run or only_counts or has_changed_in_vain:
            return None
        return next((n for n in range(now + 1, now + ahead) if (new := result(n)) and new not in firsts), None)


class OuterLoops:
    """What comes between and after the runs of the innermost loop."""

    def __init__(self) -> None:
        # By a `for` statement: its variable's value when it was first seen.
        self.firsts: dict[ast.stmt, int] = {}

    def note(self, running: list[source.Running]) -> list[tuple[source.Scope, ast.For | ast.While, str]]:
        """Gives the outer loops that count, each with its variable."""
        loops = [(each.scope, loop) for each in running for loop, _ in each.around if isinstance(loop, source.LOOPS)]
        named = [(scope, loop, getattr(getattr(loop, "target", None), "id", "")) for scope, loop in loops[:-1]]
        counting = [(scope, loop, name) for scope, loop, name in named if type(scope.names.get(name)) is int]
        for scope, loop, name in counting:
            self.firsts.setdefault(loop, scope.names[name])
        return counting

    def later_round(self) -> str | None:
        """A statement that first runs in a later one, and when."""
        running = source.running()
        for scope, loop, name in self.note(running):
            schedule, now = Schedule(self.firsts[loop]), scope.names[name]
            for scope.names[name] in now - 1, now:
                schedule.samples.append(repeated(running))
            schedule.foresee(now, rose_at=now)
            if event := schedule.next_event(now):
                return f"{event[1]} does something new when `{name}` is {event[0]}"
        return None

    def sequel(self) -> str | None:
        """The place of the first statement after the loops that may take memory."""
        running = source.running()
        in_first_round = {loop for scope, loop, name in self.note(running) if scope.names[name] == self.firsts[loop]}
        sequels = []
        for scope, statement, following in [(each.scope, *level) for each in running for level in each.around]:
            sequels.append((scope, following))
            # All that is in a loop has run, once that has gone round.
            if isinstance(statement, source.LOOPS) and statement not in in_first_round:
                break
        for scope, following in reversed(sequels):
            found = Formulas()
            found.add(following, scope)
            for formula, place in found.places.items():
                if formula.endswith("True") and found.result(formula):
                    return place
        return None
