"""foresight.py FILE...: runs each loop, and prints when its `work()` was foreseen to run next, and when it did."""

import json
import runpy
import sys

from gpualloc_sim import schedule, source

READ_AT = 50
steps, worked, plan = 0, [], schedule.Schedule(first=2)


def step():
    global steps
    steps += 1
    if READ_AT - schedule.SAMPLES < steps <= READ_AT:
        # This file stands in for the framework.
        plan.samples.append(schedule.repeated([each for each in source.running() if each.scope.file != __file__]))
    if steps == READ_AT:
        plan.foresee(steps, rose_at=steps)


def work():
    worked.append(steps)


class Opaque:
    """It is not read, as a library's function is not."""

    def __init__(self, function):
        self.function = function

    def __call__(self):
        self.function()


results = []
for file in sys.argv[1:]:
    steps, worked, plan = 0, [], schedule.Schedule(first=2)
    runpy.run_path(file, {"step": Opaque(step), "work": Opaque(work)})
    results.append([(plan.next_event(READ_AT) or [None])[0], [at for at in worked if at > 1][:1]])
print(json.dumps(results))
