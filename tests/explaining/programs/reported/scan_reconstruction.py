"""After guopengf/FL-MRCM 2. Card: 4GiB.

Cause: The test loop runs with autograd on, so each slice in `volumes` keeps the activations that produced it.
Fix: Run the test loop under torch.no_grad().
"""

import sys
from collections import defaultdict

import torch
from torch import nn

FIXED = "fixed" in sys.argv


def stage(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.InstanceNorm2d(outputs), nn.LeakyReLU(0.2))


def evaluate(model):
    model.eval()
    volumes = defaultdict(list)
    with torch.set_grad_enabled(not FIXED):
        for index in range(32):
            undersampled = torch.randn(2, 1, 256, 256).cuda()
            volumes[index // 8].append(model(undersampled).squeeze(1).cpu())
    return {patient: torch.cat(slices) for patient, slices in volumes.items()}


network = nn.Sequential(stage(1, 32), stage(32, 64), stage(64, 32), nn.Conv2d(32, 1, 1)).cuda()
print(len(evaluate(network)))
