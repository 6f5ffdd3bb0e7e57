"""Accumulates gradients over four microbatches in mixed precision, with clipping."""

import torch
import torch.nn.functional as F
from torch import nn

with torch.device("cuda"):
    layers = (nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True) for _ in range(4))
    model = nn.Sequential(nn.Embedding(16000, 768), *layers, nn.Linear(768, 16000))
optimizer = torch.optim.AdamW(model.parameters())

for _ in range(12):
    total = torch.zeros((), device="cuda")
    for _ in range(4):
        tokens, labels = torch.randint(16000, (2, 8, 512), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(tokens).flatten(0, 1), labels.flatten()) / 4
        loss.backward()
        total += loss.detach()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(total.item())
