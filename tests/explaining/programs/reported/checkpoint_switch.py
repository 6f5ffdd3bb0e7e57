"""After AUTOMATIC1111/stable-diffusion-webui 5065. Card: 4GiB.

Cause: The global `noise_source` keeps the last sampler, which keeps its model, so the old model is still there when
the next one loads.
Fix: Give NoiseSource only the noises and not the sampler.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv

noise_source = None


class NoiseSource:
    def __init__(self, owner):
        self.owner = owner

    def draw(self):
        return (self.owner if FIXED else self.owner.noises).pop()


class Sampler:
    def __init__(self, model):
        self.model, self.noises = model, [torch.randn(2, 4096, device="cuda") for _ in range(8)]

    @torch.no_grad()
    def sample(self):
        global noise_source
        noise_source = NoiseSource(self.noises if FIXED else self)
        x = noise_source.draw()
        while self.noises:
            x = self.model(x) + noise_source.draw()
        return x.cpu()


for depth in (32, 31):
    model = None
    model = nn.Sequential(*(nn.Linear(4096, 4096, device="cuda") for _ in range(depth)))
    images = [Sampler(model).sample() for _ in range(3)]
