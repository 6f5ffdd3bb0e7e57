"""Runs the scripts of tests/scripts on a framework: on the simulator, or under `scripts/test-gpu` on this machine."""

import importlib.util
import json
import os
import sys

import pytest

from harness import environments
from harness.binary import MACHINE
from harness.cache import ROOT

SCRIPTS = ROOT / "tests" / "scripts"
ON_GPU = bool(os.environ.get("GPUALLOC_TEST_ON_GPU"))
WHERE = None if ON_GPU else MACHINE
NO_CLOUD = {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true"}

simulated = pytest.mark.simulated


def versions(*names):
    """Runs a test in each of these environments. On a GPU there is only the installed one."""
    return pytest.mark.parametrize("environment", names[:1] if ON_GPU else names)


def python(environment):
    if not ON_GPU:
        return environments.python(environment)
    package = environment.split("-")[0]
    return sys.executable if importlib.util.find_spec(package) else pytest.skip(f"{package} is not installed")


def run(gpualloc, environment, script, *arguments, env=None, **options):
    env = {**NO_CLOUD, **(env or {})}
    return gpualloc.run(python(environment), SCRIPTS / script, *arguments, machine=WHERE, env=env, **options)


def accounts(run):
    """For each scenario that `forking.py` ran: its name, what it said of itself, and its process in the report."""
    processes = {process["pid"]: process for process in run.report["processes"]}
    printed = (json.loads(line) for line in run.stdout.splitlines() if line.startswith("{"))
    return {account["name"]: (account, processes[account["pid"]]) for account in printed}


def line_of(script, marker):
    (number,) = (n for n, line in enumerate((SCRIPTS / script).read_text().splitlines(), 1) if f"# {marker}" in line)
    return number


def assert_adds_up(usage, layer):
    counter = usage["layers"][layer]
    sites = [site for site in usage["sites"] if site["layer"] == layer]
    threads = [thread["layers"][layer] for thread in usage["threads"] if layer in thread["layers"]]
    assert sum(site["at_peak_bytes"] for site in sites) == counter["peak_bytes"]
    assert sum(site["live_bytes"] for site in sites) == counter["live_bytes"]
    assert sum(thread["live_bytes"] for thread in threads) == counter["live_bytes"]
    assert max(usage["timeline"]["layers"][layer]) == counter["peak_bytes"]
