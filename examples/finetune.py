"""Fine-tunes a language model with QLoRA. It needs trl, peft and bitsandbytes.

USE_HUB_KERNELS=0 gpualloc fit --on l4 -- python examples/finetune.py --batch-size {}
"""

import argparse

import torch
from datasets import Dataset, load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from trl import SFTConfig, SFTTrainer

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
parser.add_argument("--data", help='JSON lines with a "text" each; by default, filler of the full length')
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--length", type=int, default=2048)
options = parser.parse_args()

if options.data:
    data = load_dataset("json", data_files=options.data, split="train")
else:
    data = Dataset.from_dict({"input_ids": [list(range(options.length))] * 20 * options.batch_size})

four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16)
model = AutoModelForCausalLM.from_pretrained(options.model, quantization_config=four_bits, device_map={"": 0})
config = SFTConfig(
    "finetuned", per_device_train_batch_size=options.batch_size, max_length=options.length, num_train_epochs=1
)
adapters = LoraConfig(r=16, target_modules="all-linear")
SFTTrainer(model, config, train_dataset=data, peft_config=adapters).train()
