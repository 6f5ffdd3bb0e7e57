"""After victorchall/EveryDream2trainer 246. Card: 4GiB.

Cause: The frozen `unet` is put in eval mode, which turns its gradient checkpointing off although gradients still flow
through it to the text encoder.
Fix: Keep the unet in training mode when checkpointing is on.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

FIXED = "fixed" in sys.argv


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.checkpointing = True
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 4096), nn.GELU(), nn.Linear(4096, 512)) for _ in range(16)
        )

    def forward(self, x, text):
        for block in self.blocks:
            recompute = self.training and self.checkpointing
            x = x + (checkpoint(block, x + text, use_reentrant=False) if recompute else block(x + text))
        return x


with torch.device("cuda"):
    unet, text_encoder = Denoiser().requires_grad_(False), nn.Embedding(49408, 512)
unet.train(FIXED and unet.checkpointing)
optimizer = torch.optim.AdamW(text_encoder.parameters())
for _ in range(4):
    text = text_encoder(torch.randint(49408, (4, 77), device="cuda")).mean(1, keepdim=True)
    noise = torch.randn(4, 4096, 512, device="cuda")
    F.mse_loss(unet(noise, text), noise).backward()
    optimizer.step()
    optimizer.zero_grad()
