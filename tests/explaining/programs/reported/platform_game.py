"""After pytorch/tutorials 1620. Card: 1GiB.

Cause: Each experience is moved to the GPU before it goes into `memory`, whose limit is far beyond what the card holds.
Fix: Keep experiences on the host and move only the sampled batch.
"""

import random
import sys
from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv

net = nn.Sequential(nn.Conv2d(4, 16, 8, stride=8), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 21 * 21, 7)).cuda()
optimizer = torch.optim.Adam(net.parameters(), lr=2.5e-4)
memory = deque(maxlen=100_000)


def learn():
    before, after, reward = (torch.stack(part).cuda() for part in zip(*random.sample(memory, 16), strict=True))
    with torch.no_grad():
        target = reward + 0.9 * net(after).amax(1)
    optimizer.zero_grad()
    F.smooth_l1_loss(net(before)[:, 0], target).backward()
    optimizer.step()


state = torch.zeros(4, 168, 168)
for step in range(1, 1001):
    next_state = torch.full((4, 168, 168), step / 1000)
    experience = (state, next_state, torch.tensor(1.0))
    memory.append(experience if FIXED else tuple(item.cuda() for item in experience))
    if step % 200 == 0:
        learn()
    state = next_state
