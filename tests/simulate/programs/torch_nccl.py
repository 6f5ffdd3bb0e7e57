"""One rank that uses NCCL in the usual ways, and prints what it got."""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
rank, ranks = dist.get_rank(), dist.get_world_size()


def network():
    return nn.Sequential(nn.Linear(256, 512, bias=False), nn.ReLU(), nn.Linear(512, 256, bias=False)).to(device)


def train(model):
    """The number of weights that this rank holds."""
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.ones(8, 256, device=device)).sum().backward()
        optimizer.step()
    return sum(getattr(weight, "_local_tensor", weight).numel() for weight in model.parameters())


def two_dimensional():
    mesh = init_device_mesh("cuda", (ranks // 2, 2), mesh_dim_names=("data", "tensor"))
    model = parallelize_module(network(), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return [train(fully_shard(model, mesh=mesh["data"])), total(mesh["tensor"].get_group())]


def total(group=None):
    count = torch.tensor([rank + 1], device=device)
    dist.all_reduce(count, group=group)
    torch.ones(4, device=device).exp()
    return count.item()


def objects(group=None):
    everyone, sent, gathered = [None] * ranks, [f"from {rank}"], [None] * ranks if rank == 0 else None
    dist.all_gather_object(everyone, "x" * rank, group=group)
    dist.broadcast_object_list(sent, src=0, group=group)
    if group is None:
        dist.gather_object({"rank": rank}, gathered, dst=0)
    return [everyone, sent, gathered]


def saved():
    checkpoint.save(fully_shard(network()).state_dict(), checkpoint_id="checkpoint")
    return sorted(path.name for path in Path("checkpoint").glob("*.distcp"))


def exchanged():
    received = torch.empty(ranks, dtype=torch.long, device=device)
    dist.all_to_all_single(received, torch.arange(ranks, device=device) + 10 * rank)
    return received.tolist()


account = {
    "rank": rank,
    "total": total(),
    "objects": objects(),
    "on_gloo": objects(dist.new_group(backend="gloo"))[:2],
    "exchanged": exchanged(),
    "ddp": train(nn.parallel.DistributedDataParallel(network(), find_unused_parameters=True)),
    "fsdp1": train(FullyShardedDataParallel(network(), device_id=device)),
    "fsdp2": train(fully_shard(network())),
    "two_dimensional": two_dimensional(),
    "saved": saved(),
    "listening": sum(table.read_text().count(" 0A ") for table in Path("/proc/net").glob("tcp*")),
}
dist.barrier()
print(json.dumps(account) + "\n", end="")
dist.destroy_process_group()
