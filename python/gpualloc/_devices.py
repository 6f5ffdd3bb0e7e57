"""The machine's GPUs, and choosing among them."""

import json
import os
from dataclasses import dataclass
from typing import Any, Literal, Optional, Union

from . import _command, _driver
from ._decode import decode
from ._errors import Error


@dataclass(frozen=True)
class Occupant:
    """A process on a GPU. It has no user or command if it is outside this container."""

    pid: int
    user: Optional[str]
    command: Optional[str]
    used_bytes: Optional[int]
    tracked: bool


@dataclass(frozen=True)
class Gpu:
    """A card or a MIG slice. `index` is the number that nvidia-smi shows, and what is unknown is None."""

    index: Optional[int]
    mig_instance: Optional[int]
    uuid: Optional[str]
    name: Optional[str]
    error: Optional[str]
    total_bytes: Optional[int]
    used_bytes: Optional[int]
    free_bytes: Optional[int]
    reserved_bytes: Optional[int]
    peak_used_bytes: Optional[int]
    claimed_bytes: Optional[int]
    utilization_percent: Optional[int]
    processes: list[Occupant]
    simulated: bool


@dataclass(frozen=True)
class PickedGpu(Gpu):
    #: The N of `cuda:N` in this process.
    ordinal: int


def devices(*, simulate: Optional[str] = None) -> list[Gpu]:
    """Every GPU of the machine and who uses it. `simulate` names a simulated machine, such as "2x80GiB"."""
    return parse(_command.output(["devices", "--json", *_command.flags(simulate=simulate)]))


def parse(survey_json: bytes) -> list[Gpu]:
    survey = json.loads(survey_json)
    return [decode(Gpu, {**device, "simulated": survey["simulated"]}) for device in survey["devices"]]


def pick(
    gpus: int = 1,
    need: Union[str, int, None] = None,
    max_used: Union[str, int, None] = None,
    strategy: Literal["greedy", "random"] = "greedy",
    wait: Union[bool, float, str, None] = None,
    *,
    simulate: Optional[str] = None,
) -> list[PickedGpu]:
    """The GPUs that best fit, best first, or an empty list if too few do. It holds no claim on them.

    `need` and `max_used` are sizes such as "8GiB", or bytes; `need` can also be "75%".
    `wait` is True to wait for as long as it takes, a number of seconds, or a duration such as "10m".
    """
    arguments = ["pick", "--json", *_wait_flag(wait)]
    arguments += _command.flags(
        gpus=gpus, need=_size(need), max_used=_size(max_used), strategy=strategy, simulate=simulate
    )
    try:
        chosen = json.loads(_command.output(arguments, _environment(simulate)))["devices"]
    except _command.NoneFits:
        return []
    for each in chosen:
        if each["ordinal"] is None:
            raise Error(f"CUDA has no number for {each['uuid']} in this process; put it in CUDA_VISIBLE_DEVICES")
    known: dict[Optional[str], dict[str, Any]] = {gpu.uuid: vars(gpu) for gpu in devices(simulate=simulate)}
    return [PickedGpu(**known[each["uuid"]], ordinal=each["ordinal"]) for each in chosen]


def _size(size: Union[str, int, None]) -> Optional[str]:
    return f"{size}B" if isinstance(size, int) else size


def _wait_flag(wait: Union[bool, float, str, None]) -> list[str]:
    if wait is None or isinstance(wait, bool):
        return ["--wait"] if wait else []
    return _command.flags(wait=wait if isinstance(wait, str) else f"{wait:f}s")


def _environment(simulate: Optional[str]) -> Optional[dict[str, str]]:
    """CUDA reads CUDA_VISIBLE_DEVICES once. After that, only the driver knows what this process can use."""
    driver = None if simulate else _driver.started()
    if driver is None:
        return None
    spelled = {gpu.uuid[4:].replace("-", ""): gpu.uuid for gpu in devices() if gpu.uuid}
    visible = [spelled.get(digits, digits) for digits in driver.uuids()]
    return {**os.environ, "CUDA_VISIBLE_DEVICES": ",".join(visible)}
