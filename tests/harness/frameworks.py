"""Runs a script on a framework: on the simulator, or under `scripts/test-gpu` on this machine."""

import importlib.util
import json
import os
import sys

import pytest

from harness import environments
from harness.binary import MACHINE
from harness.cache import ROOT

SCRIPTS = ROOT / "tests" / "frameworks" / "programs"
ON_GPU = bool(os.environ.get("GPUALLOC_TEST_ON_GPU"))
WHERE = None if ON_GPU else MACHINE
NO_CLOUD = {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true"}
# Packages ask whether there is a GPU as they are imported, after which a forked child could not use it.
FORKABLE = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}

simulated = pytest.mark.simulated


def versions(*names):
    """Runs a test in each of these environments. On a GPU there is only the installed one."""
    return pytest.mark.parametrize("environment", names[:1] if ON_GPU else names)


def python(environment):
    if environment == "torch" and "GPUALLOC_TEST_TORCH" in os.environ:
        return os.environ["GPUALLOC_TEST_TORCH"]
    if not ON_GPU:
        return environments.python(environment)
    package = environment.split("-")[0]
    return sys.executable if importlib.util.find_spec(package) else pytest.skip(f"{package} is not installed")


def run(gpualloc, environment, script, *arguments, env=None, **options):
    """`script` is a name in tests/frameworks/programs, or another area's `programs.path(...)`."""
    env = {**NO_CLOUD, **(env or {})}
    return gpualloc.run(python(environment), SCRIPTS / script, *arguments, machine=WHERE, env=env, **options)


def accounts(run):
    """For each scenario that `forking.py` ran: its name, what it said of itself, and its process in the report."""
    processes = {process["pid"]: process for process in run.report["processes"]}
    printed = (json.loads(line) for line in run.stdout.splitlines() if line.startswith('{"'))
    return {account["name"]: (account, processes[account["pid"]]) for account in printed}


def line_of(script, marker):
    (number,) = (n for n, line in enumerate((SCRIPTS / script).read_text().splitlines(), 1) if f"# {marker}" in line)
    return number
