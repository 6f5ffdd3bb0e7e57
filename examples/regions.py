"""Measures the parts of a training step.

gpualloc run -- python examples/regions.py
"""

import torch

import gpualloc

model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, device="cuda") for _ in range(4)))
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(4096, 2048, device="cuda")

for _ in range(3):
    with gpualloc.region("step") as step:
        with gpualloc.region("forward"):
            loss = model(batch).square().mean()
        with gpualloc.region("backward"):
            loss.backward()
        with gpualloc.region("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
    print(f"the step peaked at {step.peak_bytes('torch', device=0)} bytes")
print(f"max_memory_allocated: {torch.cuda.max_memory_allocated(0)} bytes")
