"""Distils a large frozen teacher into a small student."""

import torch
import torch.nn.functional as F
from torch import nn


def network(width, depth):
    body = (nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(depth))
    return nn.Sequential(nn.Linear(1024, width), *body, nn.Linear(width, 8000))


def train_step(x):
    with torch.no_grad():
        target = (teacher(x) / 2).softmax(-1)
    loss = 4 * F.kl_div((student(x) / 2).log_softmax(-1), target, reduction="batchmean")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


with torch.device("cuda"):
    teacher, student = network(4096, 16).eval().requires_grad_(False), network(1536, 4)
optimizer = torch.optim.AdamW(student.parameters())
for _ in range(15):
    print(train_step(torch.randn(2048, 1024, device="cuda")))
