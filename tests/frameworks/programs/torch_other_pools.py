"""Pins memory, and uses the driver's pool as PyTorch's allocator. It waits for a line before it ends."""

import json
import sys

import torch

large = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
small = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
account = {"allocated": torch.cuda.memory_allocated(), "reserved": torch.cuda.memory_reserved()}
del large
offloaded = [torch.empty(18944, 3584, dtype=torch.float16, pin_memory=True) for _ in range(3)]  # pinned
account["pinned"] = torch.cuda.host_memory_stats()["allocated_bytes.peak"]
torch.cuda.synchronize()
print(json.dumps(account), flush=True)
sys.stdin.readline()
