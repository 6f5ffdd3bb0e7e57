"""Keeps 4 MiB more for each line that it reads, and then prints PyTorch's own account."""

import json
import sys

import torch

kept = []
weights = torch.empty(16 << 20, dtype=torch.uint8, device="cuda")
torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
for _ in sys.stdin:
    kept.append(torch.empty(4 << 20, dtype=torch.uint8, device="cuda"))  # the leak
    figures = dict(live=torch.cuda.memory_allocated(), peak=torch.cuda.max_memory_allocated())
    print(json.dumps(dict(figures, reserved=torch.cuda.max_memory_reserved())), flush=True)
