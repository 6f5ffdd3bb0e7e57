"""Programs that hold memory for nothing, or get a large input. `NAME+cure` has the fix that it should be given."""

import functools
import gc
import io

import forking
import torch
import torch._dynamo
from torch import nn


def layers(count, width=2048):
    with torch.device("cuda"):
        return nn.Sequential(*[nn.Sequential(nn.Linear(width, width, bias=False), nn.GELU()) for _ in range(count)])


def train(forward, parameters, rows, steps=4):
    optimizer = torch.optim.Adam(parameters, fused=True)
    for step in range(steps):
        forward(torch.ones(rows(step) if callable(rows) else rows, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def preview(cure):
    model = layers(8)
    train(model, model.parameters(), 8192)
    model.eval()
    with torch.set_grad_enabled(not cure):
        first = model(torch.ones(8192, 2048, device="cuda"))  # the preview
        second = model(first)
        third = model(second)
        return model(third).sum().item()


def unfrozen_encoder(cure):
    encoder, head = layers(24).requires_grad_(not cure), layers(1)
    train(lambda rows: head(encoder(rows)), head.parameters(), 10000)


def checkpoint(cure):
    file = io.BytesIO()
    torch.save({"model": layers(20).state_dict()}, file)
    file.seek(0)
    model = layers(20)
    saved = torch.load(file, map_location="cuda")  # the load
    model.load_state_dict(saved["model"])
    if cure:
        del saved
    train(model, model.parameters(), 7700)


def built_twice(cure):
    spare = None if cure else layers(100)
    model = layers(100).eval()
    with torch.no_grad():
        for _ in range(3):
            model(torch.ones(32768, 2048, device="cuda"))
    return spare


def cycles(cure):
    class Result:
        pass

    model = layers(1).requires_grad_(False)
    # The next collection is then too far off to come within the loop.
    gc.collect()
    for _ in range(24):
        result = Result()
        result.logits, result.itself = model(torch.ones(24576, 2048, device="cuda")), result
        if cure:
            result.itself = None


def slices(cure):
    model, firsts = layers(1).requires_grad_(False), []
    for _ in range(24):
        first = model(torch.ones(24576, 2048, device="cuda"))[0]
        firsts.append(first.clone() if cure else first)


def long_sample(cure):
    model = layers(8)
    train(model, model.parameters(), lambda step: 50000 if step == 6 and not cure else 2000 + step, steps=8)


def outcome(program, cure):
    try:
        program(cure)
    except torch.cuda.OutOfMemoryError:
        return {"ran_out": True}
    return {"ran_out": False}


PROGRAMS = preview, unfrozen_encoder, checkpoint, built_twice, cycles, slices, long_sample
SCENARIOS = {
    program.__name__ + "+cure" * cure: functools.partial(outcome, program, cure)
    for program in PROGRAMS
    for cure in (False, True)
}
forking.run(SCENARIOS, dict)
