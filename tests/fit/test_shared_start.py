"""Tries share a program's start, and each is still as a run of its own."""

import json
import os
import sys

import pytest
from harness import environments, programs, system
from harness.binary import MIB
from harness.machines import OVERLAY, both_methods, gpualloc_without

PROGRAM = programs.path("fit/starts.py")
# A card of 1 GiB has 896 MiB beside a context.
LARGEST = 8


@pytest.fixture
def search(gpualloc):
    """Gives the card's answer, and how often the program started. With one core, tries take turns."""

    def run(before="", after="", command=(sys.executable, PROGRAM, "{}"), lacking=OVERLAY):
        reader, writer = os.pipe()
        env = {"BEFORE": f"from pathlib import Path\n{before}", "AFTER": after, "STARTS": str(writer)}
        words = "fit", "--on", "1GiB", "--margin", "0", "--json", "-o", "report.json", "--", *command
        first, *rest = *gpualloc_without(lacking), *words
        done = gpualloc(*rest, binary=first, env=env, pass_fds=[writer], preexec_fn=system.keep_to_one_core)
        os.close(writer)
        with open(reader) as starts:
            return json.loads(done.stdout)["cards"][0], len(starts.read())

    return run


def test_the_program_starts_once_and_the_report_is_that_trys_alone(gpualloc, search):
    card, starts = search(before="runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))")
    assert (card["largest"], starts) == (LARGEST, 1) and len(card["tries"]) > 2
    report = gpualloc.report()
    (process,) = report["processes"]
    assert process["command"][-1] == str(LARGEST) and report["warnings"] == []
    assert report["devices"][0]["layers"]["driver"]["peak_bytes"] == 100 * LARGEST * MIB


UNCHANGED = """
assert sorted(map(str, Path("own").rglob("*"))) == ["own/early", "own/gone"] and not Path("late").exists()
assert Path("own/early").read_text() == "early" and Path("real").read_text() == "real" and not os.listdir(temporary)
assert source.read(2) == b"al" and random.random() == expected
Path("own/new/deep").mkdir(parents=True), Path("late").touch(), Path("own/early").write_text("changed")
os.remove("own/gone"), os.mkdir(f"{temporary}/late"), os.rmdir(f"{temporary}/late"), os.rmdir(temporary)
"""
EARLY = """
import random, tempfile
random.seed(1), (expected := random.random()), random.seed(1)
os.mkdir("own"), Path("own/early").write_text("early"), Path("own/gone").touch()
temporary, source = tempfile.mkdtemp(), open("real", "rb", buffering=0)
source.read(2)
"""


@both_methods
@pytest.mark.parametrize("change", ["", "Path('real').write_text('junk')", "os.remove('real')"])
def test_each_try_finds_files_and_random_numbers_as_they_were(gpualloc, search, lacking, change):
    (gpualloc.folder / "real").write_text("real")
    card, starts = search(EARLY, UNCHANGED + change, lacking=lacking)
    # An overlay cannot uncover a real file again.
    assert (card["largest"], starts) == (LARGEST, len(card["tries"]) if change and lacking == OVERLAY else 1)
    assert (gpualloc.folder / "real").read_text() == "real"


UNCOPYABLE = {
    "memory": "allocate(50)",
    "thread": "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
    "child": "import subprocess; child = subprocess.Popen(['sleep', '99'])",
    "pipe": "ends = os.pipe()",
    "shared memory": "import mmap; shared = mmap.mmap(-1, 1)",
}


@pytest.mark.parametrize("name", UNCOPYABLE)
def test_what_a_fork_would_not_copy_gets_a_start_for_each_try(search, name):
    card, starts = search(UNCOPYABLE[name])
    assert (card["largest"], starts) == (LARGEST, len(card["tries"]))


@pytest.mark.parametrize("way", ["script", "code"])
def test_a_value_that_comes_by_another_way_too_is_right_in_each_try(gpualloc, search, way):
    script = gpualloc.folder / "start.sh"
    script.write_text(f'#!/bin/sh\nTWIN=$1 exec "{sys.executable}" "{PROGRAM}" "$1"\n')
    script.chmod(0o755)
    code = f"import os; os.environ['TWIN'] = '{{}}'; exec(open('{PROGRAM}').read())"
    command = (script, "{}") if way == "script" else (sys.executable, "-c", code, "{}")
    card, _ = search(after="assert os.environ['TWIN'] == str(value)", command=command)
    assert card["largest"] == LARGEST


def test_pytorch_that_has_seen_the_card_gives_the_peaks_of_separate_runs_and_still_refuses_a_programs_own_fork(search):
    before = "import torch; torch.cuda.get_device_capability()"
    after = """
if not (child := os.fork()):
    os._exit(int(not torch.cuda._is_in_bad_fork()))
assert os.waitpid(child, 0)[1] == 0
model = torch.nn.Linear(2048, 2048).cuda()
optimizer = torch.optim.AdamW(model.parameters())
model(torch.ones(value * 1000, 2048, device="cuda")).sum().backward(), optimizer.step()
"""
    command = environments.python("torch"), PROGRAM, "{}"
    (shared, starts), (separate, _) = (search(before, after, (*way, *command)) for way in ([], ["env"]))
    assert shared == separate and starts == 1


def test_a_setting_that_comes_after_the_arguments_still_reaches_pytorchs_compiler(search):
    after = """os.environ["TORCH_COMPILE_DISABLE"] = "1"
import torch._dynamo
assert torch._dynamo.config.disable"""
    card, _ = search("import torch", after, (environments.python("torch"), PROGRAM, "{}"))
    assert card["largest"] == LARGEST
