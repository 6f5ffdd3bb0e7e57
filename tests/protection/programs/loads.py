"""Loads a model from the Hub as a user's script does, and prints what that took."""

import json
import os
import resource
import sys

import torch
from huggingface_hub import constants
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained(sys.argv[1]).cuda()
files = (os.path.join(folder, name) for folder, _, names in os.walk(constants.HF_HUB_CACHE) for name in names)
taken = {
    "allocated_bytes": torch.cuda.memory_allocated(),
    "cache_bytes": sum(os.lstat(file).st_blocks * 512 for file in files),
    "host_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10,
}
print(json.dumps(taken))
