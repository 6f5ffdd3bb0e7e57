"""The libraries that people train with, on a few layers. Each scenario gives PyTorch's own account of its memory."""

import collections

import diffusers
import forking
import peft
import torch
import torchvision
import transformers
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models

STEPS = 3
SMALL = dict(
    vocab_size=2048,
    hidden_size=512,
    intermediate_size=1024,
    num_hidden_layers=2,
    num_attention_heads=8,
    num_key_value_heads=8,
)


def block_bytes(*values):
    """Of the allocator's blocks that hold the tensors among them."""
    blocks = (block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"])
    sizes = {block["address"]: block["size"] for block in blocks if block["state"] == "active_allocated"}
    tensors = (value for value in torch.utils._pytree.tree_leaves(values) if torch.is_tensor(value))
    return sum(sizes.get(address, 0) for address in {tensor.untyped_storage().data_ptr() for tensor in tensors})


def account(parameters, optimizer=None, steps=STEPS, **more):
    """What it is given stays alive, so that the report has the same."""
    account.kept = parameters, optimizer
    state = list(optimizer.state.values()) if optimizer else []
    live = dict(parameters=block_bytes(parameters), optimizer=block_bytes(state))
    return dict(peak=torch.cuda.max_memory_allocated(), live=live, steps=steps, **more)


def train(model, loss):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    train.kept = model
    return account(list(model.parameters()), optimizer)


def qlora():
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL)).save_pretrained("llama")
    four_bits = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "llama", quantization_config=four_bits, device_map={"": 0}
    )
    words = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.WordLevel({"end": 0}, "end")), eos_token="end"
    )
    options = trl.SFTConfig(
        "out",
        max_steps=STEPS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        optim="paged_adamw_8bit",
        save_strategy="no",
        report_to=[],
        skip_memory_metrics=True,
    )
    data = Dataset.from_dict({"input_ids": [list(range(1, 129))] * 16})
    qlora.kept = trainer = trl.SFTTrainer(
        model, options, train_dataset=data, processing_class=words, peft_config=peft.LoraConfig(r=16)
    )
    trainer.train()
    weights = list(trainer.model.parameters())
    states = [one.quant_state for one in weights if hasattr(one, "quant_state")]
    scales = [list(vars(part).values()) for state in states for part in (state, state.state2)]
    return account([weights, scales], trainer.optimizer.optimizer, trainer.state.global_step)


def compiled():
    model = (
        torch.nn.Sequential(torch.nn.Linear(768, 768), torch.nn.GELU(), torch.nn.Linear(768, 5001)).cuda().bfloat16()
    )
    graphed = torch.compile(model, mode="reduce-overhead")
    result = train(model, lambda: graphed(torch.ones(4096, 768, device="cuda", dtype=torch.bfloat16)).sum())
    pools = {tuple(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot()}
    return result | {"has_graphs": len(pools) > 1}


def diffusion():
    blocks = dict(down_block_types=["DownBlock2D", "AttnDownBlock2D"], up_block_types=["AttnUpBlock2D", "UpBlock2D"])
    network = diffusers.UNet2DModel(32, block_out_channels=[32, 64], layers_per_block=1, **blocks)
    parts = dict(vqvae=diffusers.VQModel(), unet=network, scheduler=diffusers.EulerDiscreteScheduler())
    diffusion.kept = pipeline = diffusers.LDMPipeline(**parts).to("cuda")
    pipeline(batch_size=2, num_inference_steps=4, output_type="np")
    return account([*pipeline.unet.parameters(), *pipeline.vqvae.parameters()], steps=None)


def experts():
    config = transformers.Qwen3MoeConfig(**SMALL, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=256)
    with torch.device("cuda"):
        model, tokens = transformers.Qwen3MoeForCausalLM(config).bfloat16(), torch.randint(2048, (2, 128))
    return train(model, lambda: model(tokens, labels=tokens).loss)


def zero():
    import deepspeed

    network = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4)))
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 1 << 20},
    }
    optimizer = torch.optim.AdamW(network.parameters())
    zero.kept = engine = deepspeed.initialize(model=network, optimizer=optimizer, config=config)[0]
    for _ in range(STEPS):
        engine.backward(engine(torch.ones(4, 1024, device="cuda", dtype=torch.bfloat16)).sum())
        engine.step()
    # The optimizer trains copies of the weights in float32.
    return account(
        [list(network.parameters()), engine.optimizer.single_partition_of_fp32_groups], optimizer, engine.global_steps
    )


def detector():
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None).cuda()
    boxes = collections.Counter()
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, given: boxes.update(count=len(given[0])))
    target = {"boxes": torch.tensor([[10.0, 10, 200, 300]]).cuda(), "labels": torch.tensor([1]).cuda()}
    model([torch.empty(3, 320, 320, device="cuda")] * 2, [target] * 2)
    return boxes["count"]


def schedules():
    """The index at which each finds its last step."""
    found = []
    for scheduler in diffusers.EulerDiscreteScheduler(), diffusers.FlowMatchEulerDiscreteScheduler():
        scheduler.set_timesteps(4, device="cuda")
        found.append(scheduler.index_for_timestep(scheduler.timesteps[-1]))
    return found


forking.run(globals(), lambda result: {"result": result})
