"""Prints the table of docs/performance.md. Arguments choose groups of rows by name."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from contenders import Arena, in_turns, over_starts
from harness import environments, frameworks, llama, programs
from harness.binary import BINARY, MIB

HERE = Path(__file__).resolve().parent
TORCH_LOOP = HERE / "torch_loop.py"
EXAMPLES = HERE.parent / "examples"
STARTS = 3
WATCHED_S = 30
KERNEL_US = 50

# The work, and what was measured.
Row = tuple[str, str]


def torch_empty(arena: Arena) -> Iterator[Row]:
    def measure() -> list[float]:
        command = environments.python("torch"), TORCH_LOOP, "empty"
        with arena.heat():
            bare, tracked, peer = arena.bare(*command), arena.tracked(*command), arena.bare(*command)
            peer.round("record python")
            return in_turns([bare, tracked, peer], 200)

    bare, tracked, peer = over_starts(measure() for _ in range(STARTS))
    share = (tracked - bare) / (peer - bare)
    result = f"+{tracked - bare:.0f} ns on {bare:.0f}; PyTorch's recorder +{peer - bare:.0f} ns; ratio {share:.3f}"
    yield "`torch.empty` + free, 20 Python frames deep", result


def bare_and_tracked(arena: Arena, *command: object, rounds: int) -> list[float]:
    def measure() -> list[float]:
        with arena.heat():
            return in_turns([arena.bare(*command), arena.tracked(*command)], rounds)

    return over_starts(measure() for _ in range(STARTS))


def slowdown(work: str, bare: float, tracked: float) -> Row:
    untracked = f"{bare / 1e6:.1f} ms" if bare > 1e6 else f"{bare / 1e3:.1f} µs"
    return work, f"{tracked / bare:.3f} × untracked ({untracked})"


def gpt2(arena: Arena) -> Iterator[Row]:
    command = environments.python("models"), TORCH_LOOP, "gpt2"
    bare, tracked = bare_and_tracked(arena, *command, rounds=150)
    yield slowdown("GPT-2 training step, with sites, categories, modules and growth", bare, tracked)

    with arena.heat():
        contenders = [arena.bare(*command) for _ in range(3)]
        contenders[1].round("record")
        contenders[2].round("profile")
        plain, *peers = in_turns(contenders, 20)
    for peer, name in zip(peers, ["memory recorder", "profiler"]):
        share = (tracked / bare - 1) / (peer / plain - 1)
        result = f"it adds {peer / plain - 1:.0%}; ratio {share:.3f}"
        yield f"The same beside PyTorch's {name}", result


def gpt2_with_less(arena: Arena) -> Iterator[Row]:
    command, flags = (environments.python("models"), TORCH_LOOP, "gpt2"), ("--no-categories", "--no-stacks")

    def measure() -> list[float]:
        with arena.heat():
            return in_turns([arena.bare(*command), *(arena.tracked(*command, flags=[flag]) for flag in flags)], 100)

    bare, *times = over_starts(measure() for _ in range(STARTS))
    yield from (slowdown(f"The GPT-2 step with `{flag}`", bare, time) for flag, time in zip(flags, times))


def gpt2_bound_by_gpu(arena: Arena) -> Iterator[Row]:
    faults = arena.gpualloc.folder / "faults"
    faults.write_text(f"kernel-us {KERNEL_US}")
    command = "env", f"GPUALLOC_SIM_FAULTS={faults}", environments.python("models"), TORCH_LOOP, "synchronized_gpt2"
    yield slowdown(
        f"The GPT-2 step where each kernel takes {KERNEL_US} µs", *bare_and_tracked(arena, *command, rounds=40)
    )


def generation(arena: Arena) -> Iterator[Row]:
    command = environments.python("models"), TORCH_LOOP, "generation"
    yield slowdown("GPT-2 generating four tokens, one at a time", *bare_and_tracked(arena, *command, rounds=150))


def many_parameters(arena: Arena) -> Iterator[Row]:
    commands = [(environments.python("torch"), TORCH_LOOP, "many_parameters", count) for count in (1000, 10_000)]
    with arena.heat():
        times = in_turns([way(*command) for command in commands for way in (arena.bare, arena.tracked)], 20)
    few, many = times[1] / times[0] - 1, times[3] / times[2] - 1
    result = f"+{many:.1%}; with 1,000, +{few:.1%}"
    yield "A step of a model with 10,000 parameter tensors", result


def jax_call(arena: Arena) -> Iterator[Row]:
    times = bare_and_tracked(arena, environments.python("jax"), HERE / "jax_loop.py", rounds=200)
    yield slowdown("A small jitted JAX call, with its sites", *times)


def scalars(arena: Arena) -> Iterator[Row]:
    command = environments.python("torch"), TORCH_LOOP
    with arena.heat():
        own, peer = in_turns([arena.tracked(*command, "scalars"), arena.bare(*command, "memory_stats")], 200)
    result = f"{own / 1e3:.1f} µs; `torch.cuda.memory_stats()` {peer / 1e3:.1f} µs"
    yield "`gpualloc.scalars()`", result


def values(arena: Arena) -> Iterator[Row]:
    command = environments.python("torch"), TORCH_LOOP, "encoder"
    with arena.heat():
        without, computing = in_turns([arena.bare("env", f"GPUALLOC_SIM_VALUES={on}", *command) for on in (0, 1)], 100)
    result = f"{computing / without:.2f} × a step without ({without / 1e6:.1f} ms)"
    yield "The simulator's computing of values, in a step of `nn.TransformerEncoder`", result


def keepers(arena: Arena) -> Iterator[Row]:
    with arena.heat():
        jobs = [arena.tracked(environments.python("torch"), TORCH_LOOP, "searching", count) for count in (1, 10**6)]
        few, million = in_turns(jobs, 20)
        high_bytes, now_bytes = (status_bytes(jobs[1].program_pid(), field) for field in ("VmHWM", "VmRSS"))
    result = f"{(million - few) / 1e6:.0f} ms and {(high_bytes - now_bytes) / MIB:.0f} MiB more than {few / 1e6:.1f} ms"
    yield "A search for keepers through a million instances", result
    with arena.heat():
        job = arena.tracked(environments.python("torch"), TORCH_LOOP, "searching", 10**7)
        longest = max(job.round() for _ in range(5))
    yield "The same through ten million, which is cut short", f"at most {longest / 1e6:.0f} ms"


def driver(arena: Arena) -> Iterator[Row]:
    program = programs.build(str(HERE / "driver_loop.c"), "-O2", driver=True)
    counting = ["--no-stacks"]

    def loop(threads: int = 1, devices: int = 1, blocks: int = 1000) -> list[object]:
        return [program, threads, devices, blocks, 20_000]

    with arena.heat():
        contenders = [arena.bare(*loop()), arena.tracked(*loop(), flags=counting), arena.tracked(*loop())]
        contenders += [arena.bare(*loop(blocks=10**6)), arena.tracked(*loop(blocks=10**6), flags=counting)]
        contenders += [arena.tracked(*loop(2, devices), flags=counting) for devices in (2, 1)]
        bare, counted, stacks, bare_million, million, apart, together = in_turns(contenders, 400)
        pause_ms = contenders[4].first / 1e6
        resident = [status_bytes(pid, "RssAnon") for pid in (contenders[3].process.pid, contenders[4].program_pid())]

    added, growth, block_bytes = (
        counted - bare,
        (million - bare_million) / (counted - bare),
        (resident[1] - resident[0]) / 1e6,
    )
    work = "`cuMemAlloc` + `cuMemFree`, `--no-stacks`, 1,000 live blocks"
    yield work, f"{counted / bare:.2f} × untracked (+{added:.0f} ns on {bare:.0f})"
    yield "The same with native stacks, 12 frames", f"+{stacks - bare:.0f} ns"
    result = f"{growth:.1f} × the added time; longest pause {pause_ms:.1f} ms"
    yield "The same with a million live blocks", result
    yield "Two threads on two devices", f"{apart / counted:.2f} × one thread"
    yield "Two threads on one device", f"{together / counted:.2f} × one thread"
    yield "Memory for each of a million live blocks", f"{block_bytes:.0f} B"


def start(arena: Arena) -> Iterator[Row]:
    true, bare = shutil.which("true"), arena.gpualloc.env
    listing = arena.gpualloc("run", "--quiet", "--", "env", "-0").stdout
    inside_job = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)

    def took_ms(command: list, env: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run(command, env=env, stderr=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - began) * 1e3

    ways = [([true], bare), ([BINARY, "run", "--", true], bare), ([true], inside_job)]
    alone, run, child = map(statistics.median, zip(*([took_ms(*way) for way in ways] for _ in range(300))))
    yield "`gpualloc run -- true`", f"+{run - alone:.1f} ms on {alone:.1f}"
    yield "A child that never uses CUDA", f"{child - alone:+.2f} ms"


def beside(arena: Arena) -> Iterator[Row]:
    with arena.heat():
        job = arena.tracked(environments.python("models"), TORCH_LOOP, "gpt2", flags=["-o", "run.json"])
        began, cpu_before = time.monotonic(), cpu_s(job.process.pid)
        while time.monotonic() - began < WATCHED_S:
            job.round()
        share = 100 * (cpu_s(job.process.pid) - cpu_before) / (time.monotonic() - began)
        resident = status_bytes(job.process.pid, "VmHWM") / MIB
        newest = max(arena.gpualloc.folder.glob("state/job-*"), key=os.path.getmtime)
        (report,) = json.loads(arena.gpualloc("stats", "--json").stdout)
        searches = [one for process in report["processes"] for usage in process["devices"] for one in usage["searches"]]
        shared = sum(file.stat().st_blocks * 512 for file in newest.iterdir()) / MIB
    yield "The longest search for keepers in the GPT-2 job", f"{max(one['took_s'] for one in searches) * 1e3:.1f} ms"
    yield "Shared memory of the GPT-2 job", f"{shared:.2f} MiB"
    result = f"{share:.2f}% of a core; at most {resident:.1f} MiB"
    yield "`gpualloc run -o` beside the GPT-2 job", result


def took_s(arena: Arena, *words: object) -> float:
    began = time.perf_counter()
    arena.gpualloc(*words, env={"GPUALLOC_SIM_VALUES": "1", "USE_HUB_KERNELS": "0"}, timeout=900)
    return time.perf_counter() - began


def fit(arena: Arena) -> Iterator[Row]:
    command = environments.python("torch"), EXAMPLES / "train.py"
    # It leaves the bytecode that an installed package has.
    took_s(arena, "run", "--simulate", "l4", "--no-protect", "--", *command)
    ways = ("run", "--simulate", "l4", "--", *command), ("fit", "--", *command, "--batch-size", "{}")
    run, search = over_starts([took_s(arena, *way) for way in ways] for _ in range(STARTS))
    yield "`fit` on three cards, for `examples/train.py`", f"{search / run:.1f} × one `run --simulate` ({run:.1f} s)"


def fit_qlora(arena: Arena) -> Iterator[Row]:
    model = llama.write(arena.gpualloc.folder / "llama")
    command = environments.python("stack"), EXAMPLES / "finetune.py", "--model", model, "--batch-size"
    took_s(arena, "run", "--simulate", "l4", "--no-protect", "--", *command, 1)
    # Tries take turns if their files are real, and cannot share their start behind another program.
    ways = ["--"], ["--no-protect", "--", "env"]
    shared, separate = (took_s(arena, "fit", "--on", "l4", *way, *command, "{}") for way in ways)
    result = f"{shared / separate:.2f} × the same tries as separate runs ({separate:.0f} s)"
    yield "`fit` on one card, for QLoRA of Llama 8B", result


def status_bytes(pid: int, field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def cpu_s(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


GROUPS: dict[str, Callable[[Arena], Iterator[Row]]] = {
    group.__name__: group
    for group in (
        torch_empty,
        gpt2,
        gpt2_with_less,
        gpt2_bound_by_gpu,
        generation,
        many_parameters,
        jax_call,
        scalars,
        keepers,
        values,
        driver,
        start,
        beside,
        fit,
        fit_qlora,
    )
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(GROUPS):
        sys.exit(f"there is no group {unknown.pop()}; choose from {', '.join(GROUPS)}")
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    print(f"{model}, {os.cpu_count()} cores, simulated driver\n")
    print("| Work | Measured |\n|---|---|", flush=True)
    # The simulator's computing of integers would slow the untracked program too, and so flatter the tracker.
    os.environ.update(frameworks.NO_CLOUD, GPUALLOC_SIM_VALUES="0")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        arena = Arena(Path(folder))
        for name in sys.argv[1:] or GROUPS:
            for work, result in GROUPS[name](arena):
                print(f"| {work} | {result} |", flush=True)


main()
