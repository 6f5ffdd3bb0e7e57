"""Tries run at the same time, and the answer is that of tries in turn."""

import json
import os
import sys

import pytest
from harness import programs, system
from harness.processes import eventually, working_in

PROGRAM = programs.path("fit/starts.py")
# The program needs 100 MiB for each unit. Beside a context, these cards have 896 and 1,792.
LARGEST = {"1GiB": 8, "2GiB": 17}

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core")
shared_or_not = pytest.mark.parametrize("way", [[], ["env"]], ids=["shared start", "own start"])


@pytest.fixture(autouse=True)
def own_folders(gpualloc):
    gpualloc.env |= {"TORCH_HOME": str(gpualloc.folder / "downloads"), "TMPDIR": str(gpualloc.folder / "tmp")}
    gpualloc.env |= {"BEFORE": "import socket, time; from pathlib import Path", "STARTS": "1"}
    os.mkdir(gpualloc.env["TMPDIR"])


@pytest.fixture
def search(gpualloc):
    """`code` runs in each try, and knows its `value`."""

    def run(code, on="1GiB", way=(), **options):
        words = "fit", "--on", on, "--margin", "0", "--timeout", "1m", "--json", "--", *way, sys.executable, PROGRAM
        return json.loads(gpualloc(*words, "{}", env={"AFTER": code}, **options).stdout)["cards"]

    return run


def values(card):
    return [tried["value"] for tried in card["tries"]]


@shared_or_not
def test_the_next_try_runs_beside_the_first_and_not_again(search, way):
    reader, writer = os.pipe()
    (card,) = search(
        f"value == 1 and os.read({reader}, 1); value == 4 and os.write({writer}, b'4')",
        way=way,
        pass_fds=[reader, writer],
    )
    os.close(writer)
    with open(reader) as unread:
        assert (card["largest"], values(card)[:2], unread.read()) == (LARGEST["1GiB"], [1, 4], "")


@pytest.mark.parametrize("seed", range(4))
def test_where_values_fit_by_luck_the_answer_is_the_same_on_one_core_and_beside_other_cards(search, seed):
    uneven = f"import random; allocate(random.Random({seed} * 1000 + value).randint(1, 150) * value); value = 1"
    (in_turn,) = search(uneven, "24GiB", preexec_fn=system.keep_to_one_core)
    assert search(uneven, "24GiB") == search(uneven, "24GiB,1GiB")[:1] == [in_turn]


@pytest.mark.parametrize("end", ["1 / 0", "time.sleep(999)"])
def test_a_try_that_the_search_does_not_ask_for_does_not_count(search, end):
    (card,) = search(f"if value == 4: {end}", "80GiB", timeout=50)
    assert card["verdict"] == "yes" and 4 not in values(card)


def test_no_try_is_given_up_in_the_middle_of_a_first_download(search):
    download = """
file = Path(os.environ["TORCH_HOME"], "weights")
if not file.exists():
    file.parent.mkdir(), file.touch(), time.sleep(value == 4), file.write_text("whole")
time.sleep(0.3)
if not file.read_text():
    value //= 2
# What is allocated does not lie on a line, so the search takes many tries.
value = round(value**1.3)"""
    assert search(download, "80GiB") == search(download, "80GiB", preexec_fn=system.keep_to_one_core)


@pytest.mark.parametrize("folder", [".", "/tmp", "/dev/shm"])
def test_a_try_does_not_see_the_files_of_the_one_beside_it(gpualloc, search, folder):
    caching = f"""
file = Path("{folder}", "{gpualloc.folder.name}-{os.getpid()}")
file.exists() or file.write_text(str(value))
time.sleep(0.3)
value = int(file.read_text())"""
    assert search(caching) == search("")


@pytest.mark.parametrize("on", ["1GiB", "1GiB,2GiB"])
def test_programs_that_cannot_run_side_by_side_take_turns(gpualloc, search, on):
    holds_a_name = f"""only = socket.socket(socket.AF_UNIX)
only.bind("\\0{gpualloc.folder.name}-{os.getpid()}"), time.sleep(0.3)"""
    assert [card["largest"] for card in search(holds_a_name, on)] == [LARGEST[card] for card in on.split(",")]


@shared_or_not
def test_nothing_is_left_when_fit_is_killed(gpualloc, way):
    reader, writer = os.pipe()
    code = f"os.write({writer}, b'4') if value == 4 else time.sleep(999)"
    words = "fit", "--on", "1GiB", "--", *way, sys.executable, PROGRAM, "{}"
    fit = gpualloc.start(*words, env={"AFTER": code}, pass_fds=[writer])
    os.close(writer)
    with open(reader, "rb") as told:
        assert told.read(1) == b"4"
    fit.kill()
    eventually(lambda: working_in(gpualloc.folder) == [] and os.listdir(gpualloc.env["TMPDIR"]) == [])
