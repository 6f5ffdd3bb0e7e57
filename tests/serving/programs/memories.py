"""Memory of the kinds that servers have. Each scenario gives the bytes that it made of its kind."""

import ctypes
import json
import sys

import torch

CONFIG = dict(vocab_size=512, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4)


def generating():
    import transformers

    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG)).cuda()
    tokens = torch.ones(4, 64, dtype=torch.long, device="cuda")
    generating.kept = model.generate(tokens, min_new_tokens=8, max_new_tokens=8, return_dict_in_generate=True)
    tensors = [one for layer in generating.kept.past_key_values.layers for one in (layer.keys, layer.values)]
    return sum(one.untyped_storage().nbytes() for one in tensors)


def outside():
    """The driver's peak comes long after PyTorch's own."""
    outside.kept = network = torch.nn.Linear(2048, 2048, bias=False).cuda()
    with torch.no_grad():
        network(torch.ones(8192, 2048, device="cuda"))
    torch.cuda.empty_cache()
    ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(1 << 30))  # outside
    return dict(parameters=network.weight.nbytes, cached=torch.cuda.memory_reserved() - torch.cuda.memory_allocated())


def graphs():
    graphs.kept = graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.ones(64 << 20, device="cuda").add(1)
    return sum(one["total_size"] for one in torch.cuda.memory_snapshot() if tuple(one["segment_pool_id"]) != (0, 0))


print(json.dumps(globals()[sys.argv[1]]()))
