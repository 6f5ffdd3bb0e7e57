"""Trains a bfloat16 model with a hand-written Adam that keeps float32 master weights."""

import torch
import torch.nn.functional as F
from torch import nn


class MasterAdam:
    def __init__(self, parameters):
        self.parameters, self.state, self.steps = list(parameters), {}, 0

    @torch.no_grad()
    def step(self):
        self.steps += 1
        for p in self.parameters:
            if p not in self.state:
                master = p.float()
                self.state[p] = master, torch.zeros_like(master), torch.zeros_like(master)
            master, mean, square = self.state[p]
            grad, p.grad = p.grad.float(), None
            mean.lerp_(grad, 0.1)
            square.lerp_(grad.square(), 0.001)
            scale = (square / (1 - 0.999**self.steps)).sqrt_().add_(1e-8)
            p.copy_(master.addcdiv_(mean, scale, value=-1e-4 / (1 - 0.9**self.steps)))


options = {"device": "cuda", "dtype": torch.bfloat16}
model = nn.Sequential(*(nn.Sequential(nn.Linear(4096, 4096, **options), nn.GELU()) for _ in range(8)))
optimizer = MasterAdam(model.parameters())
for _ in range(15):
    x = torch.randn(2048, 4096, **options)
    F.mse_loss(model(x), x).backward()
    optimizer.step()
