"""One rank of a job under torchrun, mpirun or srun. Each holds more than the last, which the report points out.

gpualloc run -- torchrun --standalone --nproc-per-node 2 examples/ranks.py
"""

import argparse
import os
import time

import torch


def number(*names: str) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--hold", type=float, default=0, metavar="SECONDS", help="keep the memory for this long")
seconds = parser.parse_args().hold

rank = number("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
local_rank = number("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
torch.cuda.set_device(local_rank % torch.cuda.device_count())
shard = torch.empty((rank + 1) << 30, dtype=torch.uint8, device="cuda")
# One write, so that the ranks' lines do not mix.
print(f"rank {rank} max_memory_allocated: {torch.cuda.max_memory_allocated()} bytes\n", end="", flush=True)
time.sleep(seconds)
