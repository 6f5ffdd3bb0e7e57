"""Models of Llama's kind whose weights are all holes. The default sizes are those of Llama 3.1 8B."""

import json
import re

CONFIG = dict(
    architectures=["LlamaForCausalLM"],
    model_type="llama",
    torch_dtype="bfloat16",
    hidden_size=4096,
    intermediate_size=14336,
    vocab_size=128256,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131072,
)
SMALL = dict(hidden_size=1024, intermediate_size=2048, vocab_size=4096, num_hidden_layers=2, num_attention_heads=8)
SHARDS = 4


def safetensors_header(tensors):
    """For tensors that are each a type and a shape, by name. Also gives the size of the whole file."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, (kind, shape) in tensors.items():
        size = int(re.search(r"\d+", kind)[0]) // 8
        for length in shape:
            size *= length
        header[name], end = {"dtype": kind, "shape": shape, "data_offsets": [end, end + size]}, end + size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, 8 + len(text) + end


def shapes(**changes):
    config = CONFIG | changes
    width, inner, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width], "mlp.down_proj": [width, inner]}
    layer |= {f"mlp.{name}_proj": [inner, width] for name in ("gate", "up")}
    layer |= {f"self_attn.{name}_proj": [shared if name in "kv" else width, width] for name in "qkvo"}
    found = {"model.embed_tokens": [words, width], "lm_head": [words, width], "model.norm": [width]}
    for number in range(config["num_hidden_layers"]):
        found |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return {f"{name}.weight": shape for name, shape in found.items()}


def files(**changes):
    """By name, how each starts and its size."""
    tensors = {name: ("BF16", shape) for name, shape in shapes(**changes).items()}
    shards = {name: f"model-{number % SHARDS}.safetensors" for number, name in enumerate(tensors)}
    words = {"type": "WordLevel", "vocab": {"end": 0, "word": 1}, "unk_token": "word"}
    texts = {
        "config.json": CONFIG | changes,
        "model.safetensors.index.json": {"metadata": {}, "weight_map": shards},
        "tokenizer.json": {"version": "1.0", "added_tokens": [], "model": words},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "end"},
    }
    found = {name: (text := json.dumps(content).encode(), len(text)) for name, content in texts.items()}
    for shard in sorted(set(shards.values())):
        found[shard] = safetensors_header({name: tensor for name, tensor in tensors.items() if shards[name] == shard})
    return found


def write(folder, **changes):
    folder.mkdir(parents=True)
    for name, (start, size) in files(**changes).items():
        with open(folder / name, "wb") as file:
            file.write(start)
            file.truncate(size)
    return folder
