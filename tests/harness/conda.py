"""Packages from conda-forge: other versions of Python, and NVIDIA's real driver."""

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
        subprocess.run(command, check=True, stdout=sys.stderr, timeout=900)

    return cached(name, " ".join(packages), make)
