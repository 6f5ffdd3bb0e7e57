"""Runs Python with the checkout's gpualloc package, PyTorch, pytest and Jupyter all importable."""

import os
import textwrap

from harness import environments
from harness.binary import BINARY
from harness.cache import ROOT

SOURCE = ROOT / "python"


def python():
    return environments.python("torch")


def environment(**more):
    path = os.pathsep.join(map(str, [SOURCE, environments.site_packages("notebook")]))
    return {"PYTHONPATH": path, "GPUALLOC_BIN": str(BINARY), **more}


def write(path, source):
    path.write_text(textwrap.dedent(source))
    return path
