"""After laksjdjf/IPAdapter-ComfyUI 40. Card: 4GiB.

Cause: `frame = inspect.currentframe()` makes the frame refer to itself, so the tensors of each call wait for the
cycle collector.
Fix: Read the caller's variable without storing the frame.
"""

import inspect
import sys

import torch
import torch.nn.functional as F
from torch import nn

FIXED = "fixed" in sys.argv


def patched_attention(query, text, image):
    if FIXED:
        strength = inspect.currentframe().f_back.f_locals["options"]["strength"]
    else:
        frame = inspect.currentframe()
        strength = frame.f_back.f_locals["options"]["strength"]
    from_text = F.scaled_dot_product_attention(query, text, text)
    from_image = F.scaled_dot_product_attention(query, image, image)
    return from_text + strength * from_image


def denoise(latents, options):
    for block in blocks:
        latents = latents + patched_attention(block(latents), options["text"], options["image"])
    return latents


with torch.device("cuda"), torch.no_grad():
    blocks = [nn.Linear(64, 64) for _ in range(16)]
    settings = {"strength": 0.7, "text": torch.randn(16, 10, 77, 64), "image": torch.randn(16, 10, 4, 64)}
    sample = torch.randn(16, 10, 2048, 64)
    for _ in range(10):
        sample = denoise(sample, settings)
