"""A training loop with no framework, so that a try takes a moment. A step needs BATCH MiB beside 100 MiB of weights."""

import argparse
import ctypes
import itertools
import subprocess
import sys
import time
from pathlib import Path

import gpualloc

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=2)
parser.add_argument("--samples", type=int, default=1 << 40)
parser.add_argument("--keep", type=int, default=0, help="MiB that each step never frees")
parser.add_argument("--catch", action="store_true", help="halve the batch until it fits")
parser.add_argument("--skip", action="store_true", help="go on with an equal batch if one does not fit")
parser.add_argument("--hang", action="store_true", help="with a child in a session of its own")
parser.add_argument("--last-step", type=int, help="after which it only waits")
parser.add_argument("--no-steps", action="store_true")
parser.add_argument("--files", action="store_true")
options = parser.parse_args()
runtime = ctypes.CDLL("libcudart.so.13")


def allocate(mib):
    block = ctypes.c_void_p()
    if runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(mib << 20)):
        raise MemoryError
    return block


def train_step():
    while True:
        try:
            return runtime.cudaFree(allocate(options.batch))
        except MemoryError:
            if not options.catch and not options.skip:
                raise
            time.sleep(0.01)
            options.batch //= 2 if options.catch else 1


def wait_for_ever():
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    while True:
        ctypes.CDLL(None).pause()  # the hang


if options.files:
    for own in Path("checkpoints"), Path("data") / "tokens", Path.home() / ".cache" / "tokens":
        own.mkdir(parents=True)
    download = Path.home() / ".cache" / "torch" / "weights"
    assert download.exists() == (options.batch > 1)
    download.parent.mkdir(exist_ok=True)
    download.touch()

allocate(100)
for step in itertools.count() if options.batch <= options.samples else ():
    train_step()
    if options.keep:
        allocate(options.keep)  # the growth
    if not options.no_steps:
        gpualloc.step()
    if options.hang and step == 1 or step + 1 == options.last_step:
        wait_for_ever()
    time.sleep(0.002 if step < 20 else 0)
print("nothing to train on", file=sys.stderr)
