"""Trains a generator and a discriminator in turn, each with its own optimizer."""

import torch
import torch.nn.functional as F
from torch import nn


def network(inputs, outputs):
    body = (nn.Sequential(nn.Linear(4096, 4096), nn.LeakyReLU(0.2)) for _ in range(3))
    return nn.Sequential(nn.Linear(inputs, 4096), nn.LeakyReLU(0.2), *body, nn.Linear(4096, outputs))


with torch.device("cuda"):
    generator, discriminator = network(128, 3072), network(3072, 1)
g_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
d_optimizer = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))

for _ in range(16):
    real = torch.rand(2048, 3072, device="cuda")
    fake = generator(torch.randn(2048, 128, device="cuda"))

    discriminator.requires_grad_(True)
    d_loss = F.softplus(-discriminator(real)).mean() + F.softplus(discriminator(fake.detach())).mean()
    d_loss.backward()
    d_optimizer.step()
    d_optimizer.zero_grad()

    discriminator.requires_grad_(False)
    g_loss = F.softplus(-discriminator(fake)).mean()
    g_loss.backward()
    g_optimizer.step()
    g_optimizer.zero_grad()
    print(d_loss.item(), g_loss.item())
