"""The 124M GPT of rasbt/LLMs-from-scratch (ch05/10_llm-training-speed), at three stages of its tuning.

The peak depends on how long each tensor lives, so names hold tensors for as long as they do there.
"""

import math
from dataclasses import dataclass

import forking
import torch
from torch import nn
from torch.nn import functional

WORDS, TOKENS, WIDTH, HEADS, LAYERS, BATCH, DROPOUT = 50257, 1024, 768, 12, 12, 8, 0.1


@dataclass
class Stage:
    stored_mask: bool
    dtype: torch.dtype
    fused_optimizer: bool
    fused_layers: bool
    compiled: bool = False


def weights(*shape):
    """Left uninitialised, which allocates the same on the card."""
    return nn.Parameter(torch.empty(shape))


class Dense(nn.Module):
    def __init__(self, inputs, outputs, bias=True):
        super().__init__()
        self.weight, self.bias = weights(outputs, inputs), weights(outputs) if bias else None

    def forward(self, states):
        return functional.linear(states, self.weight, self.bias)


class SpeltOutNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scale, self.shift = weights(width), weights(width)

    def forward(self, states):
        mean = states.mean(dim=-1, keepdim=True)
        variance = states.var(dim=-1, keepdim=True, correction=0)
        standard = (states - mean) / torch.sqrt(variance + 1e-5)
        return self.scale * standard + self.shift


class SpeltOutGelu(nn.Module):
    def forward(self, states):
        return 0.5 * states * (1 + torch.tanh(math.sqrt(2 / math.pi) * (states + 0.044715 * states**3)))


class SpeltOutAttention(nn.Module):
    def __init__(self, stored_mask):
        super().__init__()
        self.to_queries, self.to_keys, self.to_values = (Dense(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.merge = Dense(WIDTH, WIDTH)
        self.register_buffer("mask", torch.empty(TOKENS, TOKENS) if stored_mask else None)

    def forward(self, states):
        split = (*states.shape[:2], HEADS, WIDTH // HEADS)
        keys = self.to_keys(states).view(split).transpose(1, 2)
        queries = self.to_queries(states).view(split).transpose(1, 2)
        values = self.to_values(states).view(split).transpose(1, 2)
        scores = queries @ keys.transpose(2, 3)
        if self.mask is None:
            hidden = torch.triu(torch.ones(TOKENS, TOKENS, dtype=torch.bool, device=states.device), diagonal=1)
        else:
            hidden = self.mask.bool()
        scores.masked_fill_(hidden, -torch.inf)
        shares = torch.softmax(scores / math.sqrt(split[-1]), dim=-1)
        shares = functional.dropout(shares, DROPOUT, self.training)
        mixed = (shares @ values).transpose(1, 2)
        mixed = mixed.reshape(states.shape)
        return self.merge(mixed)


class FusedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.merge = Dense(WIDTH, 3 * WIDTH, bias=False), Dense(WIDTH, WIDTH)

    def forward(self, states):
        parts = self.project(states).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        dropout = DROPOUT if self.training else 0
        mixed = functional.scaled_dot_product_attention(*parts, dropout_p=dropout, is_causal=True)
        return self.merge(mixed.transpose(1, 2).reshape(states.shape))


class Layer(nn.Module):
    def __init__(self, stage):
        super().__init__()
        self.attention = FusedAttention() if stage.fused_layers else SpeltOutAttention(stage.stored_mask)
        activation = nn.GELU(approximate="tanh") if stage.fused_layers else SpeltOutGelu()
        self.feed_forward = nn.Sequential(Dense(WIDTH, 4 * WIDTH), activation, Dense(4 * WIDTH, WIDTH))
        self.norms = nn.ModuleList(norm(stage) for _ in range(2))

    def forward(self, states):
        for normalise, branch in zip(self.norms, (self.attention, self.feed_forward)):
            shortcut = states
            states = normalise(states)
            states = branch(states)
            states = functional.dropout(states, DROPOUT, self.training)
            states = states + shortcut
        return states


def norm(stage):
    return nn.LayerNorm(WIDTH) if stage.fused_layers else SpeltOutNorm(WIDTH)


class Model(nn.Module):
    def __init__(self, stage):
        super().__init__()
        self.word_table, self.place_table = weights(WORDS, WIDTH), weights(TOKENS, WIDTH)
        self.layers = nn.Sequential(*(Layer(stage) for _ in range(LAYERS)))
        self.last_norm, self.to_logits = norm(stage), Dense(WIDTH, WORDS, bias=False)

    def forward(self, tokens):
        of_words = functional.embedding(tokens, self.word_table)
        of_places = functional.embedding(torch.arange(TOKENS, device=tokens.device), self.place_table)
        states = functional.dropout(of_words + of_places, DROPOUT, self.training)
        states = self.layers(states)
        states = self.last_norm(states)
        return self.to_logits(states)

    def loss(self):
        tokens, targets = (torch.randint(WORDS, (BATCH, TOKENS)).cuda() for _ in range(2))
        return functional.cross_entropy(self(tokens).view(-1, WORDS), targets.view(-1))


def train(stage):
    model = Model(stage).cuda().to(stage.dtype)
    if stage.compiled:
        model.forward = torch.compile(model.forward)
    optimizer = torch.optim.AdamW(model.parameters(), fused=stage.fused_optimizer or None)
    for evaluates in (True, False, False, True):
        optimizer.zero_grad()
        loss = model.train().loss()
        loss.backward()
        optimizer.step()
        if evaluates:
            with torch.no_grad():
                _losses = [model.eval().loss() for _ in range(2)]
    return torch.cuda.max_memory_reserved()


STAGES = {
    "float32": Stage(stored_mask=True, dtype=torch.float32, fused_optimizer=False, fused_layers=False),
    "bfloat16": Stage(stored_mask=False, dtype=torch.bfloat16, fused_optimizer=True, fused_layers=False),
    "fused": Stage(stored_mask=False, dtype=torch.bfloat16, fused_optimizer=True, fused_layers=True),
    "compiled": Stage(stored_mask=False, dtype=torch.bfloat16, fused_optimizer=True, fused_layers=True, compiled=True),
}
forking.run({name: lambda stage=stage: train(stage) for name, stage in STAGES.items()}, lambda peak: {"result": peak})
