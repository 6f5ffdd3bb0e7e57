"""Lets `torch.distributed` run as rank 0 of a job whose other ranks are not there."""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch


def keep_store_in_process(rendezvous: Any) -> None:
    """PyTorch's own store would listen on every interface, and wait for the other ranks."""

    def create_store(_host: str, _port: int, rank: int, *_: Any, **__: Any) -> Any:
        if rank != 0:
            raise RuntimeError(
                f"gpualloc's --world runs rank 0 alone, but this program started rank {rank} itself; "
                "leave --world out, and give --simulate a card for each rank, such as 4xh100"
            )
        return torch._C._distributed_c10d.HashStore()

    rendezvous._create_c10d_store = create_store


def mirror_process_groups(c10d: Any) -> None:
    c10d._store_based_barrier = lambda *_, **__: None
    c10d.ProcessGroupGloo = mirrored_gloo(torch._C._distributed_c10d.FakeProcessGroup)

    def place_in_new_group(given: dict[str, Any]) -> tuple[int, int]:
        return given["group_rank"] or 0, given["group_size"]

    def place_in_split(given: dict[str, Any]) -> tuple[int, int]:
        rank = c10d.get_rank(given.get("parent_pg"))
        own = next((list(ranks) for ranks in given.get("split_ranks") or () if rank in ranks), [rank])
        return own.index(rank), len(own)

    c10d._new_process_group_helper = announcing(c10d._new_process_group_helper, place_in_new_group)
    if hasattr(c10d, "split_group"):
        c10d.split_group = announcing(c10d.split_group, place_in_split)
    for name in ("send", "recv", "isend", "irecv"):
        setattr(c10d, name, doubted(getattr(c10d, name)))


def doubted(exchange: Callable[..., Any]) -> Any:
    """Ranks that talk to single peers, as a pipeline's stages do, are seldom alike."""

    @functools.wraps(exchange)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        from gpualloc_sim import driver

        driver.note(b"mirrored-peer")
        return exchange(*args, **kwargs)

    return wrapper


def accept_partial_checkpoints(planner: Any) -> None:
    """Only rank 0's shards are saved, which PyTorch would refuse. It is given nothing to check instead."""
    if validate := getattr(planner, "_validate_global_plan", None):
        planner._validate_global_plan = lambda *_: validate([], planner.Metadata({}))


def announcing(make_group: Callable[..., Any], place: Callable[[dict[str, Any]], tuple[int, int]]) -> Any:
    """Tells the simulated NCCL this rank's place in a new group, which a real one learns from the other ranks."""

    @functools.wraps(make_group)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(make_group).bind(*args, **kwargs).arguments
        ctypes.CDLL("libnccl.so.2").gpualloc_sim_next_split(*place(given))
        return make_group(*args, **kwargs)

    return wrapper


def mirrored_gloo(fake: Any) -> type:
    """What stands in for gloo, which would listen and wait too: PyTorch's own group that has no peers."""

    class Numbered(fake):  # type: ignore[misc]
        def _set_sequence_number_for_group(self) -> None:
            """Older versions ask this of gloo, and their fake group refuses it."""

    class Maker(type):
        def __call__(cls, store: Any, rank: int, size: int, *_: Any, **__: Any) -> Any:
            if hasattr(fake, "_create_internal"):
                return fake._create_internal(rank, size, fake.Options())
            return Numbered(rank, size)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, fake)

        def __getattr__(cls, name: str) -> Any:
            return getattr(torch._C._distributed_c10d.ProcessGroupGloo, name)

    return Maker("ProcessGroupGloo", (), {})
