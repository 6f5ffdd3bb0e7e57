import json
import os
import re
import select
from pathlib import Path

import pytest
from harness import package, programs
from harness.binary import MACHINE, MIB

DRIVER = programs.path("python/drive_kernel.py")


@pytest.fixture
def jupyter(tmp_path):
    """The options that run Python with Jupyter's folders inside the test's."""
    folders = {name: str(tmp_path / name.lower()) for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
    return dict(binary=package.python(), env=package.environment(**folders))


@pytest.fixture
def kernel(gpualloc, jupyter):
    gpualloc("-m", "gpualloc.kernel", "install", "--simulate", MACHINE, "-o", gpualloc.report_path, **jupyter)
    return jupyter


def test_a_notebook_reports_on_its_cells(gpualloc, kernel):
    cells = [
        "import torch\ndef make(mebibytes): return torch.empty(mebibytes << 20, dtype=torch.uint8, device='cuda')",
        "%%gpualloc load\nweights = make(20)",
        "%%gpualloc step\nmake(100)\nkept = make(12)\ntorch.cuda.max_memory_allocated()",
        "%%gpualloc\nmake(1 << 20)",
        "%%gpualloc\nkept.nbytes;",
    ]
    driver = gpualloc.start(DRIVER, "notebook", **kernel)
    printed, complaints = driver.communicate(json.dumps(cells), timeout=600)
    assert driver.returncode == 0, complaints
    _, load, step, failed, silenced = json.loads(printed.splitlines()[-1])

    assert re.search(r"cuda:0 +torch +0 B +20.0 MiB +20.0 MiB", load[0]["text"])
    assert re.search(r"cuda:0 +torch +20.0 MiB +120 MiB +32.0 MiB", step[0]["text"])
    assert "simulated" in step[0]["text"] and step[1]["data"]["text/plain"] == str(120 * MIB)
    assert "torch" in failed[0]["text"] and [output["ename"] for output in failed[1:]] == ["OutOfMemoryError"]
    assert [output["output_type"] for output in silenced] == ["stream"]
    report = gpualloc.report()
    regions = {region["name"]: region for region in report["processes"][0]["devices"][0]["regions"]}
    assert regions["step"]["layers"]["torch"]["peak_bytes"] == 120 * MIB and regions["cell"]["count"] == 2
    assert report["exit"] is not None


def test_the_kernel_can_be_interrupted_and_restarted(gpualloc, kernel):
    seen = json.loads(gpualloc(DRIVER, "interrupt_and_restart", **kernel).stdout.splitlines()[-1])
    assert seen["interrupted"]["error"] == "KeyboardInterrupt" and "gpualloc:" in seen["interrupted"]["printed"]
    pids, tracked, kept = zip(*(seen[step]["printed"].split() for step in ("same", "restarted", "killed")))
    assert len(set(pids)) == 3 and tracked == ("True",) * 3 and kept == ("True", "False", "False")
    assert all(ends(int(pid)) for pid in pids)


def test_the_kernel_ends_when_jupyter_is_killed(gpualloc, kernel):
    server = gpualloc.start(DRIVER, "serve", **kernel)
    pid = int(server.stdout.readline())
    server.kill()
    assert ends(pid)


def test_a_wrong_option_installs_nothing(gpualloc, jupyter):
    done = gpualloc("-m", "gpualloc.kernel", "install", "--need", "8000", status=2, **jupyter)
    assert "8000MiB" in done.stderr and not Path(jupyter["env"]["JUPYTER_DATA_DIR"]).exists()


def test_the_magic_says_how_to_get_tracked(gpualloc, jupyter):
    code = "%load_ext gpualloc\nran = False\nget_ipython().run_cell('%%gpualloc\\nran = True')\nprint('ran:', ran)"
    done = gpualloc("-m", "IPython", "-c", code, status=None, **jupyter)
    assert "python -m gpualloc.kernel install" in done.stderr and done.stdout.splitlines() == ["ran: False"]


def ends(pid):
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([handle], [], [], 60)[0])
    finally:
        os.close(handle)
