"""Programs without steps whose memory rises from pass to pass. Only the last leaks."""

import collections

import forking
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

torch.set_grad_enabled(False)


def llama(layers=2):
    sizes = dict(hidden_size=1024, intermediate_size=1024, vocab_size=1024, num_attention_heads=8)
    with torch.device("cuda"):
        return LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, eos_token_id=None, **sizes)).eval()


def tokens(length, rows=16):
    return torch.ones(rows, length, dtype=torch.long).cuda()


def one_request():
    llama().generate(tokens(64), max_new_tokens=60)


def requests():
    model = llama()
    for count in 10, 20, 70:
        model.generate(tokens(64), max_new_tokens=count)


def longer_inputs():
    model = llama()
    for length in range(16, 500, 16):
        output = model(tokens(length))
    return output


def ring_buffer():
    model, latest = llama(), collections.deque(maxlen=24)
    for _ in range(40):
        latest.append(model(tokens(64)).logits)


def loaded_model():
    return llama(layers=24).half()


def server_start():
    model, graphs = nn.Linear(1024, 1024, device="cuda"), []
    cache = [torch.empty(64 << 20, dtype=torch.uint8, device="cuda") for _ in range(32)]
    inputs = torch.empty(4096, 1024, device="cuda")
    for rows in range(4096, 0, -128):
        model(inputs[:rows])
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            graphs.append((graph, model(inputs[:rows])))
    for _ in range(8):
        model(inputs)
    return cache


def deep_pass():
    with torch.enable_grad():
        return llama(layers=24)(tokens(256))


def kept_logits():
    model, softmax, kept = llama(), nn.Softmax(dim=-1), []
    for _ in range(30):
        kept.append(softmax(model(tokens(64)).logits))


forking.run(globals(), lambda _: {})
