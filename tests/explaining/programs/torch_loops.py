"""torch_loops.py SEEDS: for each seed, one training loop that is sound and one with a planted leak.

Each runs in a forked process, and prints what it is and the growth that `gpualloc stats` shows for it.
"""

import collections
import json
import os
import random
import subprocess
import sys

import torch
import torch._dynamo
from torch import nn

# The report keeps the stacks of only a few ended processes, so this many wait to be looked at together.
TOGETHER = 20
LEAKS = ["list", "graph", "concatenation", "replacement", "now and then", "outputs"]
HABITS = ["plain", "varying batches", "cache", "random cache", "window", "epochs", "evaluation", "average", "loading"]


def block(size):
    return torch.empty(max(1, size // 4), device="cuda")


class Leak:
    def __init__(self, kind, size):
        self.kind, self.size, self.kept, self.whole = kind, size, [], block(1)
        self.gain = torch.ones(1, device="cuda", requires_grad=True)

    def step(self, number, output):
        if self.kind == "list":
            self.kept.append(block(self.size))  # list
        elif self.kind == "graph":
            self.kept.append((self.gain * block(self.size)).sum())  # graph
        elif self.kind == "concatenation":
            self.whole = torch.cat([self.whole, block(self.size)])  # concatenation
        elif self.kind == "replacement":
            self.whole = None
            self.whole = block(self.size * number)  # replacement
        elif self.kind == "now and then" and number % 4 == 0:
            self.kept.append(block(4 * self.size))  # now and then
        elif self.kind == "outputs":
            self.kept.append(output.detach())


def loop(rng, habits, leak_kind):
    width, rows, steps = rng.choice([256, 512, 1024]), rng.choice([512, 2048, 8192]), rng.randint(32, 70)
    loaded = [block(1 << 20) * 2 for _ in range(150 * ("loading" in habits))]
    with torch.device("cuda"):
        model = nn.Sequential(*[nn.Linear(width, width) for _ in range(rng.randint(1, 4))])
    make = rng.choice([None, torch.optim.SGD, torch.optim.Adam])
    optimizer, accumulation = make and make(model.parameters(), lr=0.1), rng.choice([1, 1, 2])
    cache, window, epoch, average, leak = {}, collections.deque(maxlen=steps // 5), [], block(1 << 20), None
    for step in range(1, steps + 1):
        for _ in range(accumulation):
            batch = rng.randint(rows // 8, rows) if "varying batches" in habits else rows
            output = model(torch.ones(batch, width, device="cuda"))  # outputs
            output.sum().backward()
        if optimizer:
            optimizer.step()
        model.zero_grad()
        if "cache" in habits and step % (steps // 4) not in cache:
            cache[step % (steps // 4)] = block(1 << 20)
        if "random cache" in habits and (key := -rng.randint(1, steps // 8)) not in cache:
            cache[key] = block(1 << 20)
        if "window" in habits:
            window.append(output.detach().clone())
        if "epochs" in habits:
            epoch = [] if step % (steps // 4) == 0 else [*epoch, block(1 << 20)]
        if "evaluation" in habits and step % 10 == 0:
            with torch.no_grad():
                torch.cat([model(torch.ones(rows, width, device="cuda")) for _ in range(6)])
        if "average" in habits:
            average = average * 0.9
        if leak_kind:
            leak = leak or Leak(leak_kind, int(torch.cuda.max_memory_allocated() * 10 ** rng.uniform(-2.9, -1.5)))
            leak.step(step, output)
    return loaded, cache, window, epoch, leak


def start(seed, leaky, release):
    rng = random.Random(2 * seed + leaky)
    habits = {HABITS[seed % len(HABITS)], rng.choice(HABITS)}
    leak = LEAKS[seed % len(LEAKS)] if leaky else None
    done, tell = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(release[1])
        kept = loop(rng, habits, leak)
        os.write(tell, b".")
        os.read(release[0], len(kept))
        os._exit(0)
    os.close(tell)
    assert os.read(done, 1), f"seed {seed} failed"
    os.close(done)
    return pid, {"seed": seed, "habits": sorted(habits), "leak": leak}


def main():
    cases = [(seed, leaky) for seed in range(int(sys.argv[1])) for leaky in (False, True)]
    for first in range(0, len(cases), TOGETHER):
        release = os.pipe()
        loops = dict(start(seed, leaky, release) for seed, leaky in cases[first : first + TOGETHER])
        (report,) = json.loads(subprocess.check_output([os.environ["GPUALLOC_BIN"], "stats", "--json"]))
        warned = {warning["process"] for warning in report["warnings"] if warning["code"] == "growing"}
        for process in report["processes"]:
            if process["running"] and process["pid"] in loops:
                stacks = [growth["stack"] for growth in process["devices"][0]["growth"]]
                lines = [[frame["line"] for frame in stack if frame["file"] == __file__] for stack in stacks]
                print(
                    json.dumps({**loops[process["pid"]], "lines": lines, "warned": process["id"] in warned}), flush=True
                )
        for descriptor in release:
            os.close(descriptor)
        for pid in loops:
            os.waitpid(pid, 0)


main()
