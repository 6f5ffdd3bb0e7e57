"""After NVIDIA/Isaac-GR00T 724. Card: 4GiB.

Cause: `load_policy` is given no dtype, so the weights, their gradients and the optimizer's state are all float32.
Fix: Load the model in bfloat16.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv


def load_policy(dtype=None):
    options = {"device": "cuda", "dtype": dtype}
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, **options) for _ in range(40)]
    return nn.Sequential(*layers[:30]), nn.Sequential(*layers[30:], nn.Linear(1024, 32, **options))


backbone, action_head = load_policy(torch.bfloat16) if FIXED else load_policy()
backbone.requires_grad_(False)
optimizer = torch.optim.AdamW(action_head.parameters(), lr=1e-4)

for _ in range(4):
    observations = torch.randn(4, 128, 1024, device="cuda", dtype=torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        loss = F.mse_loss(action_head(backbone(observations)), torch.randn(4, 128, 32, device="cuda"))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
