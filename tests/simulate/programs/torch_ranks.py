"""One rank of a data-parallel step over gloo."""

import os

import torch

torch.distributed.init_process_group("gloo")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).to(device))
model(torch.ones(8, 256, device=device)).sum().backward()
print(f"{model.module.weight.grad.device}\n", end="")
torch.distributed.destroy_process_group()
