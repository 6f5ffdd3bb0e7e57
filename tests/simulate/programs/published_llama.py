"""One rank of Llama 3 under FSDP2, set up as pytorch/torchtitan had it in December 2024. Argument: 8b or 70b.

State is float32 and computation bfloat16. The 8B model keeps attention's results and every second matrix product for
the backward pass, and the 70B model recomputes whole layers.
"""

import gc
import itertools
import json
import os
import resource
import sys

import torch
from torch import distributed, nn
from torch.distributed import fsdp
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn import functional
from torch.utils import checkpoint

SIZE = sys.argv[1]
LAYERS, WIDTH, HIDDEN, BATCH = {"8b": (32, 4096, 14336, 2), "70b": (80, 8192, 28672, 2)}[SIZE]
WORDS, TOKENS, HEAD, KEY_HEADS = 128256, 8192, 128, 8


def dense(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def with_unit_size(wide):
    return wide * torch.rsqrt(wide.pow(2).mean(dim=-1, keepdim=True) + 1e-5)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(WIDTH))

    def forward(self, states):
        return with_unit_size(states.float()).type_as(states) * self.weight


def rotated(queries, keys, turns):
    complex_queries, complex_keys = (
        torch.view_as_complex(part.float().view(*part.shape[:-1], HEAD // 2, 2)) for part in (queries, keys)
    )
    wide_queries = torch.view_as_real(complex_queries * turns).flatten(-2)
    wide_keys = torch.view_as_real(complex_keys * turns).flatten(-2)
    return wide_queries.type_as(queries), wide_keys.type_as(keys)


def for_every_head(shared):
    return shared.unsqueeze(3).expand(-1, -1, -1, WIDTH // HEAD // KEY_HEADS, -1).reshape(BATCH, TOKENS, -1, HEAD)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        widths = (WIDTH, KEY_HEADS * HEAD, KEY_HEADS * HEAD)
        self.projections = nn.ModuleList(dense(WIDTH, width) for width in widths)
        self.merge = dense(WIDTH, WIDTH)

    def forward(self, states, turns):
        queries, keys, values = (project(states).unflatten(-1, (-1, HEAD)) for project in self.projections)
        queries, keys = rotated(queries, keys, turns)
        keys, values = for_every_head(keys), for_every_head(values)
        heads = [part.transpose(1, 2) for part in (queries, keys, values)]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.merge(mixed.transpose(1, 2).reshape(states.shape))


class FeedForward(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.narrow, self.widen = dense(WIDTH, HIDDEN), dense(HIDDEN, WIDTH), dense(WIDTH, HIDDEN)

    def forward(self, states):
        return self.narrow(functional.silu(self.gate(states)) * self.widen(states))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.feed_forward = Attention(), FeedForward()
        self.attention_norm, self.feed_forward_norm = Norm(), Norm()

    def forward(self, states, turns):
        attended = states + self.attention(self.attention_norm(states), turns)
        return attended + self.feed_forward(self.feed_forward_norm(attended))


def selective_contexts():
    in_turn = {recomputing: itertools.cycle((True, False)) for recomputing in (False, True)}

    def is_kept(context, operator, *_, **__):
        if operator == torch.ops.aten.mm.default:
            return next(in_turn[context.is_recompute])
        return operator.name().startswith("aten::_scaled_dot_product")

    return checkpoint.create_selective_checkpoint_contexts(is_kept)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        options = {"context_fn": selective_contexts} if SIZE == "8b" else {}
        self.embed = nn.Embedding(WORDS, WIDTH)
        layers = (checkpoint_wrapper(Layer(), preserve_rng_state=False, **options) for _ in range(LAYERS))
        self.layers = nn.ModuleList(layers)
        self.last_norm, self.to_logits = Norm(), dense(WIDTH, WORDS)
        self.register_buffer("turns", torch.empty(TOKENS, 1, HEAD // 2, dtype=torch.complex64))

    def forward(self, tokens):
        states = self.embed(tokens)
        for layer in self.layers:
            states = layer(states, self.turns)
        states = self.last_norm(states)
        return self.to_logits(states)


os.environ["TORCH_NCCL_AVOID_RECORD_STREAMS"] = "1"
gc.disable()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("nccl")
with torch.device("meta"):
    model = Model()
precision = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for number, layer in enumerate(model.layers, 1):
    fsdp.fully_shard(layer, mp_policy=precision, reshard_after_forward=number < LAYERS)
fsdp.fully_shard(model, mp_policy=precision).to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

for _ in range(3):
    tokens, targets = (torch.randint(WORDS, (BATCH, TOKENS)).cuda() for _ in range(2))
    optimizer.zero_grad()
    logits = model(tokens)
    loss = functional.cross_entropy(logits.view(-1, WORDS).float(), targets.view(-1))
    del logits
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0, foreach=True)
    optimizer.step()

account = {
    "parameters": sum(weight.numel() for weight in model.parameters()),
    "bytes": torch.cuda.max_memory_reserved(),
    "host_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
}
print(json.dumps(account))
distributed.destroy_process_group()
