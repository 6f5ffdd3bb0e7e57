"""After NVlabs/FoundationPose 34. Card: 4GiB.

Cause: `SHORTER_SIDE` is None, so the frames keep the camera's full size and are warped at that size for every pose
hypothesis.
Fix: Have the reader shrink frames to a shorter side of 400.
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv

SHORTER_SIDE = 400 if FIXED else None
HYPOTHESES = 126


def read_frame():
    frame = torch.rand(1, 3, 1080, 1920, device="cuda")
    if SHORTER_SIDE:
        frame = F.interpolate(frame, scale_factor=SHORTER_SIDE / 1080)
    return frame


@torch.no_grad()
def register(frame):
    poses = torch.rand(HYPOTHESES, 2, 3, device="cuda")
    grid = F.affine_grid(poses, (HYPOTHESES, *frame.shape[1:]), align_corners=False)
    views = F.grid_sample(frame.expand(HYPOTHESES, -1, -1, -1), grid, align_corners=False)
    return scorer(F.interpolate(views, size=(160, 160))).mean((1, 2, 3)).cpu()


scorer = nn.Sequential(nn.Conv2d(3, 32, 7, stride=2), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2)).cuda().eval()
scores = [register(read_frame()) for _ in range(4)]
