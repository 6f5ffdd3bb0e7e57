"""NVIDIA's own driver and runtimes, which load and look each other up even with no GPU."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import nvidia, programs
from harness.binary import BINARY, Gpualloc
from harness.checks import codes
from harness.symbols import base_name, driver_hooks, exports
from harness.tracking import build

NOBODY = 65534


class Sandbox:
    """A folder with the driver in it. Under root the driver would create device files, so another user runs it."""

    def __init__(self, folder):
        self.folder = folder
        self.gpualloc = Gpualloc(folder)
        self.user = dict(user=NOBODY, group=NOBODY, extra_groups=[]) if os.geteuid() == 0 else {}
        if self.user:
            os.chown(folder, NOBODY, NOBODY)
        self.driver = self.add(nvidia.driver())
        self.binary = self.add(BINARY)
        places = ["HOME", "XDG_CACHE_HOME", "TMPDIR", "LD_LIBRARY_PATH", "CUDA_MPS_PIPE_DIRECTORY"]
        self.env = dict.fromkeys(places, str(folder))
        # Any GPUs of this machine are left alone.
        self.env["CUDA_VISIBLE_DEVICES"] = ""

    def add(self, path):
        copy = Path(shutil.copy(path, self.folder))
        copy.chmod(0o755)
        return copy

    def __call__(self, program, *arguments, env=None, **options):
        return self.gpualloc(*arguments, binary=program, env={**self.env, **(env or {})}, **self.user, **options)


@pytest.fixture(scope="module")
def sandbox():
    with tempfile.TemporaryDirectory(prefix="gpualloc-driver-", dir="/tmp") as folder:
        sandbox = Sandbox(Path(folder))
        yield sandbox
        sandbox.gpualloc.close()


@pytest.mark.parametrize("linkage", ["shared", "static"])
@pytest.mark.parametrize("cuda", [12, 13])
def test_a_real_runtimes_lookups_receive_the_hooks_and_its_result_is_unchanged(sandbox, cuda, linkage):
    runtime = (
        programs.headers(cuda).parent
        / "lib"
        / ("libcudart_static.a" if linkage == "static" else f"libcudart.so.{cuda}")
    )
    program = sandbox.add(build("real_runtime", sandbox.add(runtime), "-lrt", driver=False, cuda=cuda))
    spy = {"LD_PRELOAD": str(sandbox.add(build("spy", shared=True, driver=False)))}
    tracked = [sandbox.binary, *sandbox.gpualloc.run_arguments([program], machine=None)]

    plain, spied = sandbox(program, env=spy), sandbox(*tracked, env=spy)
    assert "cudaMalloc: cudaErrorNoDevice" in plain.stdout and "driver: 13020" in plain.stdout
    assert plain.stdout == spied.stdout == sandbox(*tracked).stdout
    report = sandbox.gpualloc.report()
    assert report["complete"] and codes(report) == {"no-cuda-activity"}

    without, given = (re.findall(r"^lookup (\S+) (\S+)$", done.stderr, re.M) for done in (plain, spied))
    hooked = {base_name(hook) for hook in driver_hooks()}
    assert given == [(name, programs.TRACKER if base_name(name) in hooked else "libcuda.so.1") for name, _ in without]
    assert {"cuMemAlloc", "cuMemFree", "cuMemAllocAsync", "cuDevicePrimaryCtxReset"} <= {name for name, _ in given}


def test_the_real_driver_exports_no_variant_that_the_table_lacks(sandbox):
    hooked = {base_name(hook) for hook in driver_hooks()}
    variants = {name for name in exports(sandbox.driver) if base_name(name) in hooked}
    assert "cuMemAlloc_v2" in variants and variants <= driver_hooks()


def test_doctor_says_that_the_real_driver_finds_no_gpu(sandbox):
    done = sandbox(sandbox.binary, "doctor", "--json", status=125)
    assert 'finds no GPU with CUDA_VISIBLE_DEVICES=""' in json.loads(done.stdout)["problem"]
