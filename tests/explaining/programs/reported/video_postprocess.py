"""After vllm-project/vllm-omni 1670. Card: 4GiB.

Cause: `postprocess` rescales the whole video on the GPU, where the weights leave no room for its temporaries.
Fix: Move the video to the host before post-processing.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv

with torch.device("cuda"):
    denoiser = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(52)))
    decoder = nn.ConvTranspose2d(1, 3, 8, stride=8)


@torch.no_grad()
def generate(frames):
    latents = torch.randn(frames, 4096, device="cuda")
    for _ in range(6):
        latents = latents - 0.1 * denoiser(latents)
    video = torch.empty(frames, 3, 512, 512, device="cuda")
    for i in range(frames):
        video[i] = decoder(latents[i].view(1, 64, 64))
    return video


def postprocess(video):
    unit = (video / 2 + 0.5).clamp(0, 1)
    return unit.permute(0, 2, 3, 1).cpu().numpy()


video = generate(65)
print(postprocess(video.cpu() if FIXED else video).shape)
