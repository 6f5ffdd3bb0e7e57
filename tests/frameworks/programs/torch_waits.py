"""Holds one more tensor for each line of its input, and prints PyTorch's figures."""

import json
import os
import sys

import torch

held = []
for line in sys.stdin:
    torch.empty(2 * int(line), dtype=torch.uint8, device="cuda")
    held.append(torch.empty(int(line), dtype=torch.uint8, device="cuda"))
    figures = {"pid": os.getpid(), "live": torch.cuda.memory_allocated(), "peak": torch.cuda.max_memory_allocated()}
    print(json.dumps(figures), flush=True)
