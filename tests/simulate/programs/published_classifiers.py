"""Image classifiers in float32, as GPUMemNet and xMem trained them.

A scenario is `SOURCE MODEL CLASSES BATCH SIDE`. The two sources differ in their optimizer, and in where they clear the
gradients.
"""

import functools
import sys

import forking
import torch
import torchvision


def reserved_bytes(source, name, *numbers):
    classes, batch, side = map(int, numbers)
    with torch.device("meta"):
        model = torchvision.models.get_model(name, num_classes=classes)
    model.to_empty(device="cuda")
    optimizer = (torch.optim.SGD if source == "xmem" else torch.optim.Adam)(model.parameters(), lr=1e-3)
    if source == "gpumemnet":
        # It first prints a summary of the model, for which it runs two images.
        model(torch.empty(2, 3, side, side, device="cuda"))
    for _ in range(4):
        images = torch.empty(batch, 3, side, side, device="cuda")
        labels = torch.zeros(batch, dtype=torch.long, device="cuda")
        if source == "gpumemnet":
            optimizer.zero_grad()
        scores = model(images)
        loss = torch.nn.functional.cross_entropy(scores, labels)
        if source == "xmem":
            optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return torch.cuda.max_memory_reserved()


forking.run(
    {name: functools.partial(reserved_bytes, *name.split()) for name in sys.argv[1:]}, lambda peak: {"result": peak}
)
