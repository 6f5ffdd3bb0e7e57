"""Training runs, each named by its options joined with `+`. Each prints what PyTorch says that its memory was."""

import contextlib
import copy
import io
import sys

import forking
import torch
import torch._dynamo
import torch_truth as truth
from torch import nn
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH = 4000, 256


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Dropout(), nn.Linear(4 * WIDTH, WIDTH))
        self.register_buffer("bias", torch.zeros(256, 256))

    def forward(self, x):
        # Like a rotary embedding's table, this buffer is made by the first pass.
        if not hasattr(self, "table"):
            self.register_buffer("table", torch.ones(256, WIDTH, device=x.device, dtype=x.dtype))
        query, key, value = self.attention(self.norm(x) * self.table[: x.shape[1]]).chunk(3, -1)
        x = x + (query @ key.mT + self.bias[: x.shape[1], : x.shape[1]]).softmax(-1) @ value
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.layers = nn.ModuleList(Layer() for _ in range(3))
        self.reentrant = True if "reentrant" in options else False if "checkpoint" in options else None
        if "tied" in options:
            self.head.weight = self.embedding.weight

    def forward(self, batch):
        x = self.embedding(batch["x"])
        for layer in self.layers:
            x = layer(x) if self.reentrant is None else checkpoint(layer, x, use_reentrant=self.reentrant)
        return self.head(x).flatten(0, 1)


class Convolutions(nn.Sequential):
    def __init__(self):
        stages = [[nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()] for a, b in [(3, 32), (32, 64)]]
        super().__init__(*stages[0], *stages[1], nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(1024, WORDS))

    def forward(self, batch):
        return super().forward(batch["x"])


class Adapter(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.down, self.up = base, nn.Linear(WIDTH, 8), nn.Linear(8, 3 * WIDTH)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


class SignMomentum(torch.optim.Optimizer):
    """A user's own, which keeps its state in a list and replaces it at each step."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            (old,) = self.state[parameter].get("history", [0])
            self.state[parameter]["history"] = [0.9 * old + parameter.grad]
            parameter -= self.state[parameter]["history"][0].sign()


class RareRenewal(torch.optim.Optimizer):
    """Like a preconditioner, its state stays the same for several steps, and is then replaced by one of equal size."""

    EVERY = 7

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.steps = 0

    @torch.no_grad()
    def step(self):
        if self.steps % self.EVERY == 0:
            for parameter in self.param_groups[0]["params"]:
                self.state[parameter]["scale"] = parameter.grad.abs()
        self.steps += 1


OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9),
    "adagrad": torch.optim.Adagrad,
    "fused": lambda parameters: torch.optim.Adam(parameters, fused=True),
    "own": SignMomentum,
    "rare": RareRenewal,
}


def build(options):
    with torch.device("cuda") if "on-device" in options else contextlib.nullcontext():
        model = Convolutions() if "convolutions" in options else Transformer(options)
        if "lora" in options:
            model.requires_grad_(False)
            for layer in model.layers:
                layer.attention = Adapter(layer.attention)
    truth.mark_model(model.cuda())
    if "half" in options:
        model.to(torch.bfloat16)
    return model


def distributed(model, options):
    torch.distributed.init_process_group("nccl")
    if "ddp" in options:
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view="views" in options)
    from torch.distributed import fsdp

    for module in model.modules():
        # A gathered parameter is there only during its module's pass, and so is its whole gradient.
        module.register_forward_hook(lambda own, *_: truth.mark("parameters", getattr(own, "weight", None)))
        module.register_full_backward_pre_hook(lambda own, _: truth.mark("parameters", getattr(own, "weight", None)))
    if "fsdp1" in options:
        return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy({Layer}))
    for module in [*model.layers, model]:
        fsdp.fully_shard(module)
    return model


def make_optimizers(model, options):
    make = next((OPTIMIZERS[option] for option in options if option in OPTIMIZERS), torch.optim.AdamW)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [make(trained[:5]), make(trained[5:])] if "two" in options else [make(trained)]


def make_batch(options):
    rows, length = (1, 8) if "small" in options else (8, 256)
    images = "convolutions" in options
    x = torch.ones(rows, 3, 64, 64) if images else torch.ones(rows, length, dtype=torch.long)
    batch = {"x": x.cuda(), "y": torch.ones(rows if images else rows * length, dtype=torch.long).cuda()}
    truth.mark("inputs", batch)
    return batch


def resumed(model, optimizers, options):
    file = io.BytesIO()
    torch.save([optimizer.state_dict() for optimizer in optimizers], file)
    file.seek(0)
    optimizers[:] = make_optimizers(model, options)
    for optimizer, state in zip(optimizers, torch.load(file)):
        truth.mark("optimizer", state["state"])
        optimizer.load_state_dict(state)


def train(name):
    options = name.split("+")
    model = build(options)
    if "copied" in options:
        model = copy.deepcopy(model)
    if {"ddp", "fsdp1", "fsdp2"} & set(options):
        model = distributed(model, options)
    truth.mark_model(model)
    call = model.forward if "direct" in options else model
    if "compiled" in options:
        with torch.no_grad():
            model(make_batch(options))
        call = torch.compile(model, backend="aot_eager", fullgraph=True)
    optimizers = [] if "inference" in options else make_optimizers(model, options)
    for step in range(RareRenewal.EVERY + 1 if "rare" in options else 2):
        for optimizer in optimizers:
            truth.mark("optimizer", list(optimizer.state.values()))
            optimizer.zero_grad(set_to_none="kept" not in options)
        for _ in range(2 if "accumulated" in options else 1):
            with truth.marking_saved() if optimizers else torch.inference_mode():
                batch = make_batch(options)
                with torch.autocast("cuda", torch.bfloat16, enabled="mixed" in options):
                    loss = nn.functional.cross_entropy(call(batch), batch["y"])
                truth.mark_model(model)
                if optimizers:
                    loss.backward()
            truth.mark_model(model)
        for optimizer in optimizers:
            optimizer.step()
            truth.mark("optimizer", list(optimizer.state.values()))
        if "resumed" in options and step == 0:
            del optimizer
            resumed(model, optimizers, options)
    return truth.result(), model, optimizers, batch, loss


forking.run({name: lambda name=name: train(name) for name in sys.argv[1:]}, lambda kept: kept[0])
