"""Searches for adversarial images by following the input gradient of a frozen model in eval mode."""

import torch
import torch.nn.functional as F
from torch import nn

with torch.device("cuda"):
    body = (nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(6))
    model = nn.Sequential(nn.Conv2d(3, 64, 4, 2, 1), *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 100))
    images, labels = torch.rand(32, 3, 224, 224), torch.randint(100, (32,))
model.eval().requires_grad_(False)

delta = torch.zeros_like(images, requires_grad=True)
for _ in range(20):
    (grad,) = torch.autograd.grad(F.cross_entropy(model(images + delta), labels), delta)
    with torch.no_grad():
        delta.add_(grad.sign(), alpha=2 / 255).clamp_(-8 / 255, 8 / 255)

with torch.no_grad():
    print((model(images + delta).argmax(1) == labels).float().mean().item())
