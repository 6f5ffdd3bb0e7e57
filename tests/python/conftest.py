import json

import pytest
from harness import package

PRELUDE = """
import ctypes, json, os, sys, threading
import gpualloc
MIB = 1 << 20

def allocate(size, device=0):
    runtime, block = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
    assert runtime.cudaSetDevice(device) == runtime.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(size)) == 0
    return lambda: runtime.cudaFree(block)

def error_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

def show(**values):
    print(json.dumps(values))
"""


@pytest.fixture
def script(tmp_path):
    """Writes a program. Its `allocate` uses the runtime, for tests that need not wait for PyTorch's import."""

    def write(source):
        path = package.write(tmp_path / "program.py", source)
        path.write_text(PRELUDE + path.read_text())
        return path

    return write


@pytest.fixture
def tracked(gpualloc, script):
    def run(source, python=None, env=None, **options):
        env = package.environment(**env or {}) if python is None else {"PYTHONPATH": str(package.SOURCE)}
        return gpualloc.run(python or package.python(), script(source), env=env, **options)

    return run


@pytest.fixture
def untracked(gpualloc, script):
    """Gives what the program showed."""

    def run(source, **env):
        done = gpualloc(script(source), binary=package.python(), env=package.environment(**env))
        return json.loads(done.stdout.splitlines()[-1])

    return run
