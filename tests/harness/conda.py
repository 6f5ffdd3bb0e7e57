"""Packages from conda-forge: other versions of Python, and NVIDIA's real driver."""

import os
import subprocess
import sys

from harness import system
from harness.cache import cached


def prefix(name, *packages):
    """A folder in which `packages` are installed. Each is a specification such as `python=3.9`."""
    micromamba = system.program("micromamba")

    def make(folder):
        print(f"Fetching {' '.join(packages)} from conda-forge", file=sys.stderr)
        command = [micromamba, "create", "--yes", "--quiet", "--prefix", folder, "--channel", "conda-forge", *packages]
        # A build for CUDA is offered only where a driver is found, or is claimed.
        subprocess.run(
            command, check=True, stdout=sys.stderr, timeout=900, env=os.environ | {"CONDA_OVERRIDE_CUDA": "12.9"}
        )

    return cached(name, " ".join(packages), make)


def python(version):
    """The interpreter of a version such as `3.9`, or `3.14t` for the build without the GIL."""
    number = version.rstrip("t")
    has_two_builds = int(number.split(".")[1]) >= 13
    build = f"=*_cp{version.replace('.', '')}" if has_two_builds else ""
    return prefix(f"python-{version}", f"python={number}{build}") / "bin" / "python"
