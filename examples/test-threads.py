"""Two threads each hold a tensor. gpualloc's figures for each device and thread should equal what this prints.

gpualloc run -- python examples/test-threads.py [--two-devices]
"""

import argparse
import threading

import torch

MIB = 1 << 20


def hold(mebibytes: int, device: int, made: threading.Event, done: threading.Event) -> None:
    try:
        torch.cuda.set_device(device)
        tensor = torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")
        print(f"{threading.current_thread().name} holds {tensor.nbytes // MIB} MiB on {tensor.device}")
    finally:
        made.set()
    done.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--two-devices", action="store_true", help="give each thread a device of its own")
    devices = [0, 1] if parser.parse_args().two_devices else [0, 0]
    if torch.cuda.device_count() <= max(devices):
        parser.exit(1, f"this needs {max(devices) + 1} GPU(s); without them, use gpualloc run --simulate 2x16GiB\n")

    done = threading.Event()
    for name, mebibytes, device in zip(["small", "large"], [10, 20], devices):
        made = threading.Event()
        threading.Thread(target=hold, name=name, args=(mebibytes, device, made, done)).start()
        made.wait()
    for device in sorted(set(devices)):
        peak = torch.cuda.max_memory_allocated(device)
        print(f"cuda:{device} max_memory_allocated: {peak} bytes ({peak / MIB:g} MiB)")
    done.set()


if __name__ == "__main__":
    main()
