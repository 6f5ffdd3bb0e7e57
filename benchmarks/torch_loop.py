"""For each line of input, times a round of the work that argv[1] names and prints its nanoseconds."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

PAIRS = 2_000
PYTHON_FRAMES = 20
READS = 100


def empties(frames: int) -> float:
    if frames > 1:
        return empties(frames - 1)
    empty, device = torch.empty, torch.device("cuda")
    start = time.perf_counter_ns()
    for _ in range(PAIRS):
        empty(1024, device=device)
    return (time.perf_counter_ns() - start) / PAIRS


def gpt2() -> Callable[[], float]:
    import transformers

    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        tokens = torch.zeros(4, 512, dtype=torch.long)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> float:
        start = time.perf_counter_ns()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter_ns() - start

    return step


def reading(read: Callable[[], object]) -> Callable[[], float]:
    """After a training step, so that there are categories to read."""
    model = torch.nn.Linear(64, 64, device="cuda")
    model(torch.empty(8, 64, device="cuda")).sum().backward()
    torch.optim.AdamW(model.parameters()).step()

    def reads() -> float:
        start = time.perf_counter_ns()
        for _ in range(READS):
            assert read()
        return (time.perf_counter_ns() - start) / READS

    return reads


def scalars() -> Callable[[], float]:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    import gpualloc

    return reading(gpualloc.scalars)


def main() -> None:
    # With the module's frame, main's and the lambda's.
    named = {"gpt2": gpt2, "scalars": scalars, "memory_stats": lambda: reading(torch.cuda.memory_stats)}
    work = named[sys.argv[1]]() if sys.argv[1] in named else lambda: empties(PYTHON_FRAMES - 3)
    print(work(), flush=True)
    for line in sys.stdin:
        if line.strip() == "record":
            torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
        print(work(), flush=True)


main()
