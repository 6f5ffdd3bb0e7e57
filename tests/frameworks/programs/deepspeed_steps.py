"""Three steps of DeepSpeed's ZeRO, which calls the optimizer once for each group of parameters or shard of one."""

import sys

import deepspeed
import torch


def train(stage):
    net = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
    groups = [{"params": [one for one in net.parameters() if one.ndim == dimensions]} for dimensions in (1, 2)]
    zero = {"stage": stage, "sub_group_size": 100_000}
    config = {"train_micro_batch_size_per_gpu": 4, "bf16": {"enabled": True}, "zero_optimization": zero}
    engine, *_ = deepspeed.initialize(model=net, optimizer=torch.optim.AdamW(groups), config=config)
    for _ in range(3):
        engine.backward(engine(torch.ones(4, 256, device="cuda", dtype=torch.bfloat16)).sum())
        engine.step()
    return engine.global_steps


print(train(int(sys.argv[1])))
