"""The image VAE of invoke-ai/InvokeAI's pull request 9305. A scenario is `decode SIDE` or `encode SIDE`."""

import functools
import json
import os
import sys

import torch
from diffusers import AutoencoderKLQwenImage


@torch.no_grad()
def peak_bytes(work, side):
    with torch.device("cuda"):
        vae = AutoencoderKLQwenImage().half().eval()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    picture = functools.partial(torch.randn, device="cuda", dtype=torch.half)
    if work == "decode":
        vae.decode(picture(1, 16, 1, int(side) // 8, int(side) // 8))
    else:
        vae.encode(picture(1, 3, 1, int(side), int(side))).latent_dist.mode()
    return torch.cuda.max_memory_allocated()


# This import of Diffusers starts CUDA, so the scenarios cannot be forked.
for name in sys.argv[1:]:
    print(json.dumps({"name": name, "pid": os.getpid(), "result": peak_bytes(*name.split())}))
