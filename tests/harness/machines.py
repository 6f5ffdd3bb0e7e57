"""Machines that allow more or less protection, each named by what `programs/without.c` takes away."""

import pytest

from harness import programs
from harness.binary import BINARY

OVERLAY = ""
OVERLAY_ALONE = "landlock,listener"
# As in Docker, and as on Ubuntu 24.04.
LANDLOCK = "namespaces"
MOUNTS_REFUSED = "mounts"
NEITHER = "namespaces,landlock"

both_methods = pytest.mark.parametrize("lacking", [OVERLAY, LANDLOCK], ids=["overlay", "landlock"])


def gpualloc_without(lacking):
    return programs.build("protection/without.c"), lacking, BINARY


def simulate(gpualloc, lacking, *command, flags=(), machine="l4", **options):
    """`gpualloc run --simulate` with its defaults, which the harness's own `run` changes."""
    binary, *words = gpualloc_without(lacking)
    return gpualloc(*words, "run", "-q", "--simulate", machine, *flags, "--", *command, binary=binary, **options)
