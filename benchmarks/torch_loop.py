"""For each line of input, times a round of the work that argv[1] names and prints its nanoseconds.

A line can also switch on one of PyTorch's own tools, to which the tracker is compared.
"""

import ctypes
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

PAIRS = 2_000
PYTHON_FRAMES = 20
READS = 100
TOKENS = 4

Work = Callable[[], float]


def timed(work: Callable[[], object], repeats: int = 1) -> Work:
    def one_round() -> float:
        start = time.perf_counter_ns()
        for _ in range(repeats):
            work()
        return (time.perf_counter_ns() - start) / repeats

    return one_round


def empties(frames: int) -> float:
    if frames > 1:
        return empties(frames - 1)
    empty, device = torch.empty, torch.device("cuda")
    start = time.perf_counter_ns()
    for _ in range(PAIRS):
        empty(1024, device=device)
    return (time.perf_counter_ns() - start) / PAIRS


def training(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Work:
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return timed(step)


def gpt2_model() -> torch.nn.Module:
    import transformers

    with torch.device("cuda"):
        return transformers.GPT2LMHeadModel(transformers.GPT2Config())


def gpt2() -> Work:
    model, tokens = gpt2_model(), torch.zeros(4, 512, dtype=torch.long, device="cuda")
    return training(model, lambda: model(tokens, labels=tokens).loss)


def synchronized_gpt2() -> Work:
    step = gpt2()
    return timed(lambda: (step(), torch.cuda.synchronize()))


def generation() -> Work:
    model, token = gpt2_model().eval(), torch.zeros(1, 1, dtype=torch.long, device="cuda")

    @torch.no_grad()
    def generate() -> None:
        cache, latest = None, token
        for _ in range(TOKENS):
            output = model(latest, past_key_values=cache, use_cache=True)
            cache, latest = output.past_key_values, output.logits.argmax(-1)

    return timed(generate)


def encoder() -> Work:
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True, device="cuda")
    model, rows = torch.nn.TransformerEncoder(layer, 12), torch.randn(4, 512, 768, device="cuda")
    return training(model, lambda: model(rows).sum())


def many_parameters() -> Work:
    """argv[2] is the number of parameter tensors."""
    with torch.device("cuda"):
        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(int(sys.argv[2]) // 2)))
        rows = torch.ones(8, 16)
    return training(model, lambda: model(rows).sum())


def reading(read: Callable[[], object]) -> Work:
    """After a training step, so that there are categories to read."""
    model = torch.nn.Linear(64, 64, device="cuda")
    training(model, lambda: model(torch.empty(8, 64, device="cuda")).sum())()
    assert read()
    return timed(read, READS)


def scalars() -> Work:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    import gpualloc

    return reading(gpualloc.scalars)


def searching() -> Work:
    """argv[2] is a number of objects. The only tensor lies behind all of them, so a search has to go through them."""

    class Record:
        def __init__(self, number: int) -> None:
            self.number, self.more = number, None

    records = [Record(number) for number in range(int(sys.argv[2]))]
    records[-1].more = [torch.ones(8, device="cuda") + 1]
    search = ctypes.PyDLL(None).gpualloc_v1_keepers

    def one_search(records: list[Record] = records) -> None:
        assert search()

    return timed(one_search)


def profiled(work: Work) -> Work:
    """Only the work is timed, not the profiler's start and its processing afterwards."""

    def one_round() -> float:
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, profile_memory=True, record_shapes=True, with_stack=True):
            return work()

    return one_round


WORK: dict[str, Callable[[], Work]] = {
    # With the module's frame, main's and the lambda's.
    "empty": lambda: lambda: empties(PYTHON_FRAMES - 3),
    "synchronized_gpt2": synchronized_gpt2,
    "memory_stats": lambda: reading(torch.cuda.memory_stats),
    **{make.__name__: make for make in (gpt2, generation, encoder, many_parameters, scalars, searching)},
}


def main() -> None:
    work = WORK[sys.argv[1]]()
    print(work(), flush=True)
    for line in map(str.strip, sys.stdin):
        if line == "record python":
            torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
        elif line == "record":
            torch.cuda.memory._record_memory_history()
        elif line == "profile":
            work = profiled(work)
        print(work(), flush=True)


main()
