"""Starts the simulator's Python, and then gives way to the `sitecustomize` that this one hides."""

import os
import sys

import gpualloc_sim

gpualloc_sim.start()

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]
_own = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _own)
