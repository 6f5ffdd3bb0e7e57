"""Runs out of memory once, and then ends in the way that its argument names."""

import sys

import torch

weight = torch.zeros(8, device="cuda", requires_grad=True)


def run_out():
    torch.empty(9 << 30, dtype=torch.uint8, device="cuda")


def cleans_up():
    try:
        run_out()
    finally:
        input("cleaning up\n")
        torch.zeros(1, device="cuda")


def trains_on():
    optimizer = torch.optim.SGD([weight])
    for step in range(4):
        try:
            if step == 1:
                run_out()
        except torch.cuda.OutOfMemoryError:
            continue
        weight.sum().backward()
        optimizer.step()
    sys.exit("another error")


globals()[sys.argv[1]]()
