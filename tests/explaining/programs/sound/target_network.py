"""Runs Q-learning from a fixed replay buffer, with a target network and periodic evaluation."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


def train_step():
    rows = torch.randint(len(states) - 1, (2048,), device="cuda")
    with torch.no_grad():
        goal = rewards[rows] + 0.99 * target(states[rows + 1]).amax(1)
    F.smooth_l1_loss(online(states[rows]).gather(1, actions[rows]).squeeze(1), goal).backward()
    optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def evaluate():
    online.eval()
    value = sum(online(chunk).amax(1).mean().item() for chunk in states[:16384].split(4096)) / 4
    online.train()
    return value


with torch.device("cuda"):
    body = (nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()) for _ in range(4))
    online = nn.Sequential(nn.Linear(1024, 4096), nn.ReLU(), *body, nn.Linear(4096, 18))
    states, actions, rewards = torch.randn(100_000, 1024), torch.randint(18, (100_000, 1)), torch.rand(100_000)
target = copy.deepcopy(online).requires_grad_(False).eval()
optimizer = torch.optim.Adam(online.parameters(), 1e-4)
for step in range(1, 21):
    train_step()
    if step % 5 == 0:
        target.load_state_dict(online.state_dict())
        print(evaluate())
