"""After jmschrei/tangermeme 84. Card: 4GiB.

Cause: `attribute` removes its hooks but leaves `layer.saved_in` and `layer.saved_out` on each model it has explained.
Fix: Delete both attributes along with the hooks.
"""

import sys

import torch
from torch import nn

FIXED = "fixed" in sys.argv


def record(layer, args, output):
    layer.saved_in, layer.saved_out = args[0].detach().clone(), output.detach().clone()


def rescale(layer, grad_input, grad_output):
    change_in, change_out = (saved - saved.flip(0) for saved in (layer.saved_in, layer.saved_out))
    return (grad_output[0] * change_out / (change_in + 1e-6),)


def attribute(model, sequences):
    layers = [layer for layer in model if isinstance(layer, nn.ReLU)]
    handles = [layer.register_forward_hook(record) for layer in layers]
    handles += [layer.register_full_backward_hook(rescale) for layer in layers]
    (grad,) = torch.autograd.grad(model(sequences).sum(), sequences)
    for handle in handles:
        handle.remove()
    if FIXED:
        for layer in layers:
            del layer.saved_in, layer.saved_out
    return grad.cpu()


def build():
    parts = [part for width in (4, 128, 128, 128) for part in (nn.Conv1d(width, 128, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*parts, nn.Conv1d(128, 1, 1)).cuda().eval()


models = [build() for _ in range(10)]
scores = [attribute(model, torch.rand(64, 4, 2048, device="cuda", requires_grad=True)) for model in models]
