"""Trains a critic with a penalty on the norm of its gradient between real and fake samples."""

import torch
from torch import nn


def penalty(real, fake):
    mixed = torch.lerp(real, fake, torch.rand(len(real), 1, device="cuda")).requires_grad_()
    (grad,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    return (grad.norm(dim=1) - 1).square().mean()


with torch.device("cuda"):
    critic = nn.Sequential(*(nn.Sequential(nn.Linear(3072, 3072), nn.SiLU()) for _ in range(5)), nn.Linear(3072, 1))
optimizer = torch.optim.Adam(critic.parameters(), 1e-4, betas=(0.0, 0.9))

for _ in range(14):
    real, fake = torch.rand(2048, 3072, device="cuda"), torch.randn(2048, 3072, device="cuda")
    loss = critic(fake).mean() - critic(real).mean() + 10 * penalty(real, fake)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item())
