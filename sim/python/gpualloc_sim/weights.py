"""Gives a model from the Hugging Face Hub weight files that have their real headers, and holes for the rest."""

from __future__ import annotations

import contextvars
import functools
import inspect
import json
import os
import shutil
import sys
import tempfile
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

SCRATCH = Path(os.environ["GPUALLOC_SIM_SCRATCH"])
IS_PROTECTED = "GPUALLOC_PROTECTED" in os.environ

OTHER_FORMATS = (".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".keras", ".msgpack", ".npz", ".onnx", ".onnx_data")
# The limit of the safetensors format.
LONGEST_HEADER_BYTES = 100_000_000
# Integer tensors up to this size are fetched. Quantised models keep shapes and settings in them, which loading reads.
SMALL_TENSOR_BYTES = 16 << 10
TIMEOUT_S = 60

# The model whose file this thread is downloading. It is None for a data set, whose values are needed.
_model: contextvars.ContextVar[str | None] = contextvars.ContextVar("model", default=None)


def notice(message: str) -> None:
    with open(SCRATCH / "notices", "a", encoding="utf-8", errors="replace") as notices:
        notices.write(f"{message}\n")


def on_file_download(module: Any) -> None:
    if not hasattr(module, "_download_to_tmp_and_move"):
        version = getattr(sys.modules["huggingface_hub"], "__version__", "")
        notice(f"weights will be downloaded whole, since gpualloc does not know huggingface_hub {version}")
        return
    module._download_to_tmp_and_move = without_weights(module._download_to_tmp_and_move)
    module.hf_hub_download = for_model(module.hf_hub_download)
    module.try_to_load_from_cache = for_model(module.try_to_load_from_cache)


def on_snapshot_download(module: Any) -> None:
    module.snapshot_download = for_model(module.snapshot_download)


def for_model(function: Callable[..., Any]) -> Any:
    """Notes which model a call is about. Where files are not protected, it also gives the call a cache of our own."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(signature.parameters, args)), **kwargs}
        is_model = given.get("repo_type") in (None, "model") and isinstance(given.get("repo_id"), str)
        if is_model and not IS_PROTECTED:
            args, kwargs = (), {**given, "cache_dir": own_cache(given.get("cache_dir"), given["repo_id"])}
        before = _model.set(given["repo_id"] if is_model else None)
        try:
            return function(*args, **kwargs)
        finally:
            _model.reset(before)

    return wrapper


def own_cache(given: str | Path | None, model: str) -> str:
    """A cache in the scratch folder, with links to the model's files that the real one has."""
    real = Path(given or sys.modules["huggingface_hub.constants"].HF_HUB_CACHE).expanduser().resolve()
    if real.is_relative_to(SCRATCH):
        return str(real)
    own, name = SCRATCH / "hub" / real.relative_to("/"), "--".join(["models", *model.split("/")])
    own.mkdir(parents=True, exist_ok=True)
    if (real / name).is_dir() and not (own / name).exists():
        # Several ranks may get here at once, and the first to finish wins.
        with tempfile.TemporaryDirectory(dir=own) as draft:
            shutil.copytree(real / name, Path(draft, name), copy_function=link_unless_rewritten)
            if not (own / name).exists():
                os.replace(Path(draft, name), own / name)
    return str(own)


def link_unless_rewritten(real: str, own: str) -> None:
    """Only a file's content is never written again. The commit that a branch stands at is."""
    if {"blobs", "snapshots"} & set(Path(own).parts) and not real.endswith(".incomplete"):
        os.symlink(real, own)
    elif not real.endswith(".incomplete"):
        shutil.copyfile(real, own)


def without_weights(download: Callable[..., None]) -> Any:
    signature = inspect.signature(download)

    @functools.wraps(download)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs).arguments
        file, destination, size = given["filename"], Path(given["destination_path"]), given["expected_size"]
        is_weights = _model.get() and file.endswith((".safetensors", *OTHER_FORMATS))
        if not is_weights or (destination.exists() and not given.get("force_download")):
            return download(*args, **kwargs)
        if not file.endswith(".safetensors"):
            reason = "its format has no header that could stand for it"
        elif not (IS_PROTECTED or destination.is_relative_to(SCRATCH)):
            reason = f"with --no-protect it stays in {destination.parent}"
        else:
            try:
                return write_sparse(
                    destination, functools.partial(fetch, given["url_to_download"], given["headers"]), size
                )
            except (OSError, ValueError, LookupError, TypeError) as error:
                reason = f"its header could not be read alone ({error})"
        notice(f"downloading all of {file} of {_model.get()} ({(size or 0) / 2**20:,.1f} MiB), since {reason}")
        return download(*args, **kwargs)

    return wrapper


def fetch(url: str, headers: dict[str, str], start: int, end: int) -> bytes:
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-{end - 1}"})
    for name, value in headers.items():
        # The token must not follow a redirect to another host.
        request.add_unredirected_header(name, value)
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
        is_from_start = response.status == 206 or start == 0
        content: bytes = response.read(end - start) if is_from_start else b""
    if len(content) != end - start:
        raise ValueError("the server does not send parts of files")
    return content


def write_sparse(destination: Path, read: Callable[[int, int], bytes], size: int) -> None:
    body_start = 8 + int.from_bytes(read(0, 8), "little")
    if body_start > min(size, LONGEST_HEADER_BYTES):
        raise ValueError("it is not a safetensors file")
    head = read(0, body_start)
    ranges = [(body_start + start, body_start + end) for start, end in small_integer_ranges(json.loads(head[8:]))]
    with ThreadPoolExecutor(max_workers=8) as threads:
        pieces = list(threads.map(lambda part: (part[0], read(*part)), ranges))
    draft = destination.with_name(f"{destination.name}.{os.getpid()}.incomplete")
    with open(draft, "wb") as file:
        file.truncate(size)
        for start, content in (0, head), *pieces:
            file.seek(start)
            file.write(content)
    os.replace(draft, destination)


def small_integer_ranges(header: dict[str, Any]) -> list[tuple[int, int]]:
    """Where such tensors lie in the file's body. Neighbours are joined, to save requests."""
    tensors = (tensor for name, tensor in header.items() if name != "__metadata__")
    ranges: list[tuple[int, int]] = []
    for start, end in sorted(tensor["data_offsets"] for tensor in tensors if tensor["dtype"].startswith(("I", "U"))):
        if 0 < end - start <= SMALL_TENSOR_BYTES:
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == start else start, end))
    return ranges
