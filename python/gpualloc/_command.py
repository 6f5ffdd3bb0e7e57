"""Finds and runs the `gpualloc` command, which does the work."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from subprocess import DEVNULL, run

from ._errors import Error

_USAGE = 2
_NONE_FITS = 124


class NoneFits(Error):
    """No GPU meets a choice."""


def path() -> str:
    for candidate in _candidates():
        if candidate and os.access(candidate, os.X_OK):
            return os.path.abspath(candidate)
    raise Error("cannot find the gpualloc command; put it on PATH, or its path in GPUALLOC_BIN")


def _candidates() -> Iterator[str | None]:
    # `gpualloc run` sets it, so that a job is read by the version that wrote it.
    yield os.environ.get("GPUALLOC_BIN")
    # This import is slow, and a tracked process does not get here.
    from importlib import metadata

    for distribution in metadata.distributions(name="gpualloc"):
        yield from (str(file.locate()) for file in distribution.files or () if file.match("bin/gpualloc"))
    yield shutil.which("gpualloc")


def flags(**options: object) -> list[str]:
    """`max_used="1G"` becomes `--max-used=1G`. None is left out."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]


def output(arguments: Sequence[str], environment: Mapping[str, str] | None = None) -> bytes:
    done = run([path(), *arguments], stdin=DEVNULL, capture_output=True, env=environment)
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr)
    return done.stdout


def failure(status: int, stderr: bytes) -> Exception:
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    message = last_line.removeprefix("gpualloc: ").removesuffix(" (see --help)")
    kind = {_USAGE: ValueError, _NONE_FITS: NoneFits}.get(status, Error)
    return kind(message or f"the gpualloc command ended with status {status}")
