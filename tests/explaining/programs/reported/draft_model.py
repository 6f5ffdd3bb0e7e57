"""After sgl-project/SpecForge 739. Card: 4GiB.

Cause: The microbatches in `LENGTHS` differ in size, so lasting tensors land in segments cut for earlier logits and
the free remainder is too small for longer ones.
Fix: Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.
"""

import os
import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv
if FIXED:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
LENGTHS = [6400, 3100, 7000, 4400, 7700, 2500, 8600, 5200, 8400, 6100]

with torch.device("cuda"):
    model = nn.Sequential(nn.Embedding(32000, 256), nn.Linear(256, 256), nn.SiLU(), nn.Linear(256, 32000))
optimizer = torch.optim.AdamW(model.parameters())

for index, length in enumerate(LENGTHS):
    tokens = torch.randint(32000, (length + 1,), device="cuda")
    (F.cross_entropy(model(tokens[:-1]), tokens[1:]) / 2).backward()
    if index % 2:
        optimizer.step()
        optimizer.zero_grad()
