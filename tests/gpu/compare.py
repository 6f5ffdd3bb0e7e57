"""Runs each workload on this machine's GPU and on a simulated card of its size, and prints the differences.

They say what the simulator must learn. A difference is no failure, but a workload that fails on the GPU is.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.binary import MIB, Gpualloc
from harness.cache import ROOT

SCRIPT = ROOT / "tests" / "gpu" / "programs" / "gpu_workloads.py"
# By the package that they need.
WORKLOADS = {
    "ctypes": ["context", "nvml_cost", "rounding", "driver_out_of_memory"],
    "torch": ["first_kernel", "matmul", "convolution", "lstm", "attention", "training", "torch_out_of_memory"],
    "jax": ["jax_step"],
    "tensorflow": ["tensorflow_step"],
}
PATIENCE_S = 180


def measure(package, machine):
    """The figures of each of a package's workloads. One that failed has only `error`."""
    with tempfile.TemporaryDirectory() as folder:
        gpualloc = Gpualloc(Path(folder))
        command = [sys.executable, SCRIPT, package, *WORKLOADS[package]]
        env = {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true"}
        run = gpualloc.start_run(*command, flags=["-q"], machine=machine, env=env)
        try:
            stdout, stderr = run.communicate(timeout=PATIENCE_S)
        except subprocess.TimeoutExpired as expired:
            stdout, stderr = (expired.stdout or b"").decode(errors="replace"), f"no end after {PATIENCE_S} s"
        gpualloc.close()
        processes = gpualloc.report()["processes"] if gpualloc.report_path.exists() else []
    reason = "".join(stderr.strip().splitlines()[-1:]) or "it printed nothing"
    results = {name: {"error": reason} for name in WORKLOADS[package]}
    for figures in (json.loads(line) for line in stdout.splitlines() if line.startswith('{"name"')):
        name, pid = figures.pop("name"), figures.pop("pid")
        usages = [usage for process in processes if process["pid"] == pid for usage in process["devices"]]
        results[name] = figures if "error" in figures or not usages else {**figures, **tracked_figures(usages[0])}
    return results


def tracked_figures(usage):
    layers = {f"gpualloc: {name} peak_bytes": layer["peak_bytes"] for name, layer in usage["layers"].items()}
    return layers | {f"gpualloc: {row['name']} at peak_bytes": row["at_peak_bytes"] for row in usage["libraries"]}


def row(figure, real, simulated):
    unit, scale = ("MiB", MIB) if figure.endswith("_bytes") else ("ms", 1)
    cells = ["-" if value is None else f"{value / scale:.2f}" for value in (real, simulated)]
    difference = "" if None in (real, simulated) else f"{(simulated - real) / scale:+.2f}"
    return f"  {figure.rpartition('_')[0] + f' ({unit})':<52}{cells[0]:>12}{cells[1]:>12}{difference:>12}"


def first_card(machine):
    with tempfile.TemporaryDirectory() as folder:
        done = Gpualloc(Path(folder))("devices", "--json", *(["--simulate", machine] if machine else []), status=None)
    cards = json.loads(done.stdout)["devices"] if done.returncode == 0 else []
    return next((card for card in cards if card["total_bytes"]), None) or sys.exit(f"no GPU was found: {done.stderr}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", metavar="SIZE", help="a simulated machine that stands in for the GPU")
    machine = parser.parse_args().simulate
    card = first_card(machine)
    twin = f"1x{card['total_bytes'] // MIB}MiB"
    print(f"{card['name']} against --simulate {twin}")
    print(f"{'':<54}{'stand-in' if machine else 'GPU':>12}{'simulated':>12}{'difference':>12}")
    failed = False
    for package, names in WORKLOADS.items():
        if not importlib.util.find_spec(package):
            print(f"{package} is not installed")
            continue
        on_gpu, on_twin = measure(package, machine), measure(package, twin)
        for name in names:
            print(name)
            real, simulated = on_gpu[name], on_twin[name]
            # A stand-in lacks some of what a GPU has, and says so.
            failed |= "error" in real and "not supported by the simulated" not in real["error"]
            for where, figures in ("the stand-in" if machine else "the GPU", real), ("the simulator", simulated):
                if "error" in figures:
                    print(f"  failed on {where}: {figures.pop('error')}")
            for figure in real | simulated:
                print(row(figure, real.get(figure), simulated.get(figure)), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
