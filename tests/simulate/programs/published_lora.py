"""phi-1.5 with LoRA on its queries and values, as Lightning-AI/litgpt's resource tables describe it: in bfloat16, on
one sample of 1,044 tokens. The scenario `nf4` has its matrices in four bits."""

import forking
import torch
from torch import nn
from torch.nn import functional

WORDS, TOKENS, WIDTH, HEADS, LAYERS, RANK, CHUNK = 51200, 1044, 2048, 32, 24, 8, 128
TURNED = WIDTH // HEADS // 2


def plain(inputs, outputs):
    return nn.Linear(inputs, outputs, device="cuda").requires_grad_(False)


def four_bits(inputs, outputs):
    import bitsandbytes

    layer = bitsandbytes.nn.Linear4bit(
        inputs, outputs, torch.bfloat16, compress_statistics=False, quant_type="nf4", device="meta"
    )
    layer.weight = bitsandbytes.nn.Params4bit(
        torch.empty(outputs, inputs), compress_statistics=False, quant_type="nf4", module=layer
    )
    layer.bias = nn.Parameter(torch.empty(outputs), requires_grad=False)
    return layer.cuda()


def rotated(heads, angles):
    part = heads[..., :TURNED]
    first, second = part.chunk(2, -1)
    return torch.cat([part * angles.cos() + torch.cat([-second, first], -1) * angles.sin(), heads[..., TURNED:]], -1)


class Layer(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH, device="cuda").requires_grad_(False)
        self.project, self.merge = linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), linear(4 * WIDTH, WIDTH))
        self.down = nn.Linear(WIDTH, 2 * RANK, bias=False, device="cuda")
        self.up = nn.ModuleList(nn.Linear(RANK, WIDTH, bias=False, device="cuda") for _ in range(2))

    def forward(self, states, angles):
        normed = self.norm(states)
        query, key, value = self.project(normed).chunk(3, -1)
        for_query, for_value = self.down(functional.dropout(normed, 0.05)).chunk(2, -1)
        parts = torch.stack([query + self.up[0](for_query), key, value + self.up[1](for_value)])
        query, key, value = parts.unflatten(-1, (HEADS, -1)).transpose(2, 3)
        mixed = functional.scaled_dot_product_attention(
            rotated(query, angles), rotated(key, angles), value, is_causal=True
        )
        return states + self.merge(mixed.transpose(1, 2).reshape(states.shape)) + self.feed_forward(normed)


def peak_bytes(linear):
    torch.set_default_dtype(torch.bfloat16)
    table = nn.Embedding(WORDS, WIDTH, device="cuda").requires_grad_(False)
    layers, head = nn.ModuleList(Layer(linear) for _ in range(LAYERS)), linear(WIDTH, WORDS)
    optimizer = torch.optim.AdamW(one for one in layers.parameters() if one.requires_grad)
    tokens, angles = torch.zeros(1, TOKENS, dtype=torch.long, device="cuda"), torch.empty(TOKENS, TURNED, device="cuda")
    for step in range(4):
        states = table(tokens)
        for layer in layers:
            states = layer(states, angles)
        logits = [head(chunk) for chunk in functional.layer_norm(states, [WIDTH]).split(CHUNK, 1)]
        sum(functional.cross_entropy(one[0], words) for one, words in zip(logits, tokens[0].split(CHUNK))).backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()
    return torch.cuda.max_memory_allocated()


forking.run(
    {"bfloat16": lambda: peak_bytes(plain), "nf4": lambda: peak_bytes(four_bits)}, lambda peak: {"result": peak}
)
