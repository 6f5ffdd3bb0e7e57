"""Learns contrastively with a momentum encoder and a queue of keys that fills over the first eight steps."""

import copy
from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

with torch.device("cuda"):
    encoder = nn.Sequential(nn.Linear(2048, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU(), nn.Linear(4096, 2048))
key_encoder = copy.deepcopy(encoder).requires_grad_(False)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.03, momentum=0.9)
queue = deque(maxlen=8)

for _ in range(20):
    x = torch.randn(2048, 2048, device="cuda")
    with torch.no_grad():
        for slow, fast in zip(key_encoder.parameters(), encoder.parameters(), strict=True):
            slow.lerp_(fast, 0.001)
        queue.appendleft(F.normalize(key_encoder(F.dropout(x, 0.2))))
    queries = F.normalize(encoder(F.dropout(x, 0.2))) / 0.07
    loss = F.cross_entropy(torch.cat([queries @ keys.T for keys in queue], 1), torch.arange(2048, device="cuda"))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
