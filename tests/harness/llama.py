"""Models of Llama's kind whose weights are all holes. The default sizes are those of Llama 3.1 8B."""

import json
import re
import struct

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
# How GGUF packs a number, and its code for the type.
NUMBERS = {int: ("<II", 4), float: ("<If", 6)}
GGUF_SIZES = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "vocab_size": "vocab_size",
}
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "lm_head": "output",
    "model.norm": "output_norm",
    "model.layers": "blk",
}
GGUF_NAMES |= {"input_layernorm": "attn_norm", "post_attention_layernorm": "ffn_norm", "self_attn.o": "attn_output"}
GGUF_NAMES |= {"self_attn.": "attn_", "mlp.": "ffn_", "_proj": ""}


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


def write_gguf(path):
    """Llama 8B in Q4_0, with no vocabulary."""

    def text(words):
        return struct.pack("<Q", len(words)) + words.encode()

    def value(it):
        return struct.pack("<I", 8) + text(it) if isinstance(it, str) else struct.pack(*NUMBERS[type(it)], it)

    facts = {"general.architecture": "llama", "tokenizer.ggml.model": "none", "llama.context_length": 8192}
    facts |= {f"llama.{name}": CONFIG[key] for name, key in GGUF_SIZES.items()}
    facts["llama.attention.layer_norm_rms_epsilon"] = 1e-5
    head = b"GGUF" + struct.pack("<IQQ", 3, len(shapes()), len(facts))
    head += b"".join(text(key) + value(it) for key, it in facts.items())
    offset = 0
    for name, shape in shapes().items():
        for theirs, own in GGUF_NAMES.items():
            name = name.replace(theirs, own)
        # Vectors are float32. Matrices take 18 bytes for each 32 weights.
        kind, size = (0, 4 * shape[0]) if len(shape) == 1 else (2, shape[0] * shape[1] // 32 * 18)
        head += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind, offset)
        offset += size
    with open(path, "wb") as file:
        file.write(head)
        file.truncate(len(head) + 32 + offset)
    return path
