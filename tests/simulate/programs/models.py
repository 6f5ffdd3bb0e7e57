"""Takes a training step of three well-known models, built from their configurations, and prints the peaks."""

import json
import resource

import torch
import torchvision
import transformers


def train(model, loss):
    """The bytes of the parameters, and the peak of one step."""
    torch.cuda.reset_peak_memory_stats()
    optimizer = torch.optim.AdamW(model.parameters())
    loss(model.train()).backward()
    optimizer.step()
    return [sum(parameter.nbytes for parameter in model.parameters()), torch.cuda.max_memory_allocated()]


def language_loss(model):
    tokens = torch.randint(1000, (2, 512))
    return model(input_ids=tokens, labels=tokens).loss


def image_loss(model):
    return torch.nn.functional.cross_entropy(model(torch.randn(32, 3, 224, 224)), torch.randint(1000, (32,)))


build = transformers.AutoModelForCausalLM.from_config
with torch.device("cuda"):
    account = {
        "gpt2": train(build(transformers.GPT2Config()), language_loss),
        "resnet50": train(torchvision.models.resnet50(), image_loss),
        "llama7b": train(build(transformers.LlamaConfig(), dtype=torch.bfloat16), language_loss),
    }
print(json.dumps({"models": account, "host_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10}))
