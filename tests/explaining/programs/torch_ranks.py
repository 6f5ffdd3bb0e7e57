"""torch_ranks.py MIB [cure|unplaced]: three ranks load what rank 0 saved, and then each asks for MIB more.

`cure` gives `map_location`, and `unplaced` leaves out `set_device`.
"""

import io
import multiprocessing
import os
import sys

import torch


def main(rank, saved, together):
    os.environ["RANK"] = str(rank)
    if "unplaced" not in sys.argv:
        torch.cuda.set_device(rank)
    if rank == 0:
        torch.save(torch.zeros(1, device="cuda"), small := io.BytesIO())
        for _ in range(3):
            saved.put(small.getvalue())
    where = f"cuda:{rank}" if "cure" in sys.argv else None
    loaded = torch.load(io.BytesIO(saved.get()), map_location=where).repeat(100 << 20)  # loaded
    own = torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
    together.wait()
    try:
        return loaded, own, torch.empty(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda")
    finally:
        together.wait()


forks = multiprocessing.get_context("fork")
shared = forks.SimpleQueue(), forks.Barrier(3)
ranks = [forks.Process(target=main, args=(rank, *shared)) for rank in range(3)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(max(process.exitcode for process in ranks))
