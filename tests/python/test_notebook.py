import json
import re
from pathlib import Path

import pytest
from harness import package, programs
from harness.binary import MACHINE, MIB
from harness.processes import eventually, state_of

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
        "%%gpualloc\n\nmodel = torch.nn.Linear(4096, 4096, device='cuda')\n"
        "model(torch.empty(8192, 4096, device='cuda')).sum().backward()",
        "%load_ext gpualloc\nhoard = torch.empty(9 << 30, dtype=torch.uint8, device='cuda')\nmake(8 << 10)",
        "undefined",
    ]
    driver = gpualloc.start(DRIVER, "notebook", **kernel)
    printed, complaints = driver.communicate(json.dumps(cells), timeout=600)
    assert driver.returncode == 0, complaints
    _, load, step, failed, silenced, trained, exhausted, mistaken = json.loads(printed.splitlines()[-1])

    assert re.search(r"cuda:0 +torch +0 B +20.0 MiB +20.0 MiB", load[0]["text"])
    assert re.search(r"cuda:0 +torch +20.0 MiB +120 MiB +32.0 MiB", step[0]["text"])
    assert "simulated" in step[0]["text"] and step[1]["data"]["text/plain"] == str(120 * MIB)
    assert "torch" in failed[0]["text"] and [output["ename"] for output in failed[1:]] == ["OutOfMemoryError"]
    assert [output["output_type"] for output in silenced] == ["stream"]
    assert re.search(r"Held at the peak\n +120 MiB +Cell In\[1\]:2 +make: def make", step[0]["text"])
    assert "Out of memory" in failed[0]["text"] and "Out of memory" not in silenced[0]["text"]
    assert re.search(r"64.0 MiB +parameters", trained[0]["text"]) and "Held now" in trained[0]["text"]
    assert re.search(r"64.0 MiB +Cell In\[6\]:3 +model = torch.nn.Linear", trained[0]["text"])
    (diagnosis,) = (output["text"] for output in exhausted if output["output_type"] == "stream")
    assert "asked for 8.00 GiB" in diagnosis and re.search(r"9.00 GiB +Cell In\[7\]:2 +hoard = ", diagnosis)
    assert diagnosis.count("Out of memory") == 1 and [output["output_type"] for output in mistaken] == ["error"]
    report = gpualloc.report()
    files = {frame["file"] for site in report["processes"][0]["devices"][0]["sites"] for frame in site["stack"]}
    assert "Cell In[2]" in files and not [file for file in files if re.search(r"ipykernel_\d|unnumbered", file or "")]
    regions = {region["name"]: region for region in report["processes"][0]["devices"][0]["regions"]}
    assert regions["step"]["layers"]["torch"]["peak_bytes"] == 120 * MIB and regions["cell"]["count"] == 3
    assert report["exit"] is not None


def test_a_cells_result_is_found_in_out(gpualloc, kernel):
    make = "torch.empty(64 << 20, dtype=torch.uint8, device='cuda')"
    cells = ["import torch, gpualloc\nclass Result: pass\ndef make():\n r = Result(); r.image = " + make + "; return r"]
    driver = gpualloc.start(DRIVER, "notebook", **kernel)
    printed, complaints = driver.communicate(
        json.dumps([*cells, "make()", "1", "2", "3", "gpualloc.keepers()"]), timeout=600
    )
    assert driver.returncode == 0, complaints
    (table,) = json.loads(printed.splitlines()[-1])[-1]
    assert "<td>64.0 MiB</td><td>1</td><td>Out[*].image</td>" in table["data"]["text/html"]


def test_the_kernel_can_be_interrupted_and_restarted(gpualloc, kernel):
    seen = json.loads(gpualloc(DRIVER, "interrupt_and_restart", **kernel).stdout.splitlines()[-1])
    assert seen["interrupted"]["error"] == "KeyboardInterrupt" and "gpualloc:" in seen["interrupted"]["printed"]
    pids, tracked, kept = zip(*(seen[step]["printed"].split() for step in ("same", "restarted", "killed")))
    assert len(set(pids)) == 3 and tracked == ("True",) * 3 and kept == ("True", "False", "False")
    eventually(lambda: all(state_of(pid) == "Z" for pid in pids))


def test_the_kernel_ends_when_jupyter_is_killed(gpualloc, kernel):
    server = gpualloc.start(DRIVER, "serve", **kernel)
    pid = int(server.stdout.readline())
    server.kill()
    eventually(lambda: state_of(pid) == "Z")


def test_a_wrong_option_installs_nothing(gpualloc, jupyter):
    done = gpualloc("-m", "gpualloc.kernel", "install", "--need", "8000", status=2, **jupyter)
    assert "8000MiB" in done.stderr and not Path(jupyter["env"]["JUPYTER_DATA_DIR"]).exists()


def test_the_magic_says_how_to_get_tracked(gpualloc, jupyter):
    code = "%load_ext gpualloc\nran = False\nget_ipython().run_cell('%%gpualloc\\nran = True')\nprint('ran:', ran)"
    done = gpualloc("-m", "IPython", "-c", code, status=None, **jupyter)
    assert "python -m gpualloc.kernel install" in done.stderr and done.stdout.splitlines() == ["ran: False"]


def test_cells_from_before_the_extension_was_loaded_get_their_text(gpualloc, jupyter, script):
    program = script("""
        from IPython import InteractiveShell
        shell = InteractiveShell.instance(user_ns={"allocate": allocate})
        for cell in ["pass", "\\n".join(["size = 3 << 20", "allocate(size)"]), "%load_ext gpualloc"]:
            shell.run_cell(cell, store_history=True).raise_error()
    """)
    (site,) = gpualloc.run(jupyter["binary"], program, env=jupyter["env"]).usage()["sites"]
    assert [site["stack"][1][key] for key in ("file", "line", "text")] == ["Cell In[2]", 2, "allocate(size)"]
