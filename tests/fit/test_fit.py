"""`gpualloc fit`: its answers, and what it says when there is none."""

import json
import os
import re
import signal
import sys

import pytest
from harness import environments, frameworks, package, programs, system
from harness.binary import MIB
from harness.processes import eventually, working_in

LOOP = programs.path("fit/loop.py")
# A card of 1 GiB has a context of 128 MiB, and one of 2 GiB has 256. The weights take 100.
LARGEST = {"1GiB": 1024 - 128 - 100, "2GiB": 2048 - 256 - 100}


@pytest.fixture(autouse=True)
def own_folders(gpualloc):
    for name in "HOME", "TMPDIR":
        gpualloc.env[name] = str(gpualloc.folder / name.lower())
        os.mkdir(gpualloc.env[name])
    gpualloc.env |= {"PYTHONPATH": str(package.SOURCE), "XDG_CACHE_HOME": str(programs.run_folder())}


@pytest.fixture
def fit(gpualloc):
    return lambda flags, arguments="", **options: gpualloc(
        "fit", "--margin", "0", *flags.split(), "--", sys.executable, LOOP, *arguments.split(), **options
    )


def cards(done):
    return {card["card"]: card for card in json.loads(done.stdout)["cards"]}


def codes(card):
    return [warning["code"] for warning in card["warnings"]]


def test_it_finds_the_largest_value_on_each_card_and_saves_that_report(gpualloc, fit):
    done = fit("--on 1GiB,2GiB --json -o report.json --html page.html", "--batch={}", env={"CUDA_VISIBLE_DEVICES": ""})
    answer = json.loads(done.stdout)
    assert (answer["format"], answer["version"], answer["command"][-1]) == ("gpualloc-fit", 1, "--batch={}")
    for name, card in cards(done).items():
        assert (card["fits"], card["largest"], card["peak_bytes"]) == (True, LARGEST[name], card["total_bytes"])
        tries = {one["value"]: one["fits"] for one in card["tries"]}
        assert len(tries) <= 8 and tries[LARGEST[name]] and not tries[LARGEST[name] + 1]
        assert f"{name}, {{}} = {LARGEST[name]}: fits" in done.stderr
    assert gpualloc.report()["command"][-1] == f"--batch={LARGEST['2GiB']}"
    assert "ended-by-fit" in {warning["code"] for warning in gpualloc.report()["warnings"]}
    assert (gpualloc.folder / "page.html").read_text().lower().startswith("<!doctype html>")


def test_the_status_needs_every_named_card_or_any_common_one(fit):
    text = fit("--on 1GiB,2GiB", "--batch 1000", status=124).stdout
    rows = [line.split() for line in text.splitlines()]
    assert ["1GiB", "no", "1.00", "GiB"] in rows and "loop.py:" in text
    assert ["2GiB", "yes", "1.32", "GiB", "2.00", "GiB", "692", "MiB"] in [row[:8] for row in rows]
    common = cards(fit("--json", "--batch 50000"))
    assert {name: card["fits"] for name, card in common.items()} == {"l4": False, "a100-40gb": False, "h100": True}
    assert "Out of memory" in fit("", "--batch 500000", status=124).stdout


def test_a_range_bounds_the_search(fit):
    assert "64 or more" in fit("--on 1GiB --range 8..64", "--batch {}").stdout
    card = cards(fit("--on 1GiB --range 900.. --json", "--batch {}", status=124))["1GiB"]
    assert (card["fits"], card["largest"], [one["value"] for one in card["tries"]]) == (False, None, [900, 3600])


@pytest.mark.parametrize(
    ("arguments", "largest", "code"),
    [("--catch", LARGEST["1GiB"], "caught-out-of-memory"), ("--samples 40", 40, "no-steps")],
)
def test_a_program_that_dodges_a_large_batch_is_not_taken_to_fit_it(fit, arguments, largest, code):
    card = cards(fit("--on 1GiB --json", f"--batch {{}} {arguments}"))["1GiB"]
    assert (card["largest"], codes(card)) == (largest, [code])


def test_only_the_steps_that_were_asked_for_decide(fit):
    # It runs out in its eighth step.
    assert cards(fit("--on 1GiB --json --steps 7", "--keep 100"))["1GiB"]["fits"]
    assert not cards(fit("--on 1GiB --json --steps 8", "--keep 100", status=124))["1GiB"]["fits"]


def test_a_program_that_grows_is_said_to_within_the_usual_steps(fit):
    card = cards(fit("--on 1GiB --json --steps 10", "--keep 4 --last-step 10"))["1GiB"]
    assert card["fits"] and codes(card) == ["growing"] and "4.00 MiB more each step" in card["warnings"][0]["message"]


def test_growth_that_fills_the_card_later_is_no(fit):
    assert cards(fit("--on 1GiB --json", "--keep 4", status=124))["1GiB"]["cause"]["code"] == "growth"


def test_a_program_that_skips_every_batch_for_ever_is_ended(fit):
    card = cards(fit("--on b200 --json", "--batch 200000 --skip", status=124))["b200"]
    assert codes(card) == ["caught-out-of-memory"]


def test_tries_share_their_downloads_and_nothing_else(gpualloc, fit):
    del gpualloc.env["XDG_CACHE_HOME"]
    done = fit("--on 1GiB --range ..9 --json --steps 3", "--batch {} --files", preexec_fn=system.keep_to_one_core)
    assert len(cards(done)["1GiB"]["tries"]) > 1
    assert not {"checkpoints", "data", "weights", "tokens"} & {path.name for path in gpualloc.folder.rglob("*")}


@pytest.mark.parametrize(
    ("source", "said"), [("print('last words'); 1 / 0", "ZeroDivisionError"), ("print('last words')", "any GPU memory")]
)
def test_another_failure_or_no_use_of_cuda_is_no_answer(gpualloc, source, said):
    done = gpualloc("fit", "--json", "--", sys.executable, "-c", source, status=125)
    assert done.stdout == "" and "| last words" in done.stderr and said in done.stderr


@pytest.mark.parametrize("rank", ["", "[rank0]: "])
def test_an_exception_is_shown_though_much_is_printed_after_it(gpualloc, rank):
    source = f"""import atexit, sys, textwrap, traceback
atexit.register(print, "leaked type\\n" * 50 + "last words")
sys.excepthook = lambda *error: print(textwrap.indent("".join(traceback.format_exception(*error)), "{rank}"))
1 / 0"""
    done = gpualloc("fit", "--on", "l4", "--", sys.executable, "-c", source, status=125)
    assert f"| {rank}ZeroDivisionError" in done.stderr and "| last words" in done.stderr


def test_a_hang_ends_at_the_timeout_with_its_line(gpualloc, fit):
    done = fit("--on l4 --timeout 10s", "--hang", status=125)
    assert f"it stood at loop.py:{frameworks.line_of(LOOP, 'the hang')} wait_for_ever" in done.stderr
    assert working_in(gpualloc.folder) == [] and "gpualloc.step()" not in done.stderr


def test_a_program_that_shows_no_steps_is_told_how_to(fit):
    done = fit("--on l4 --timeout 10s", "--no-steps", status=125)
    assert "no step so far" in done.stderr and "if it was training" in done.stderr


def test_torchrun_gets_a_card_for_each_rank_and_a_ranks_error_is_shown(gpualloc):
    script = "import os, torch; torch.cuda.set_device(int(os.environ['LOCAL_RANK'])); torch.empty(9, device='cuda')"
    python = environments.python("torch")
    command = [*system.only_loopback(), python.with_name("torchrun"), "--nproc_per_node=2", "--no-python", python]
    done = gpualloc("fit", "--on", "l4,1xt4", "--", *command, "-c", script, status=125)
    assert "2xl4: fits" in done.stderr and "no answer on t4" in done.stderr
    assert "invalid device ordinal" in done.stderr and "--on 8xt4" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_process_and_no_scratch_folder(gpualloc, number):
    fit = gpualloc.start("fit", "--", sys.executable, LOOP, "--hang")
    eventually(lambda: "sleep" in working_in(gpualloc.folder))
    os.killpg(fit.pid, number)
    assert fit.wait(60) == -number
    assert working_in(gpualloc.folder) == [] and os.listdir(gpualloc.env["TMPDIR"]) == []


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("--on a100 -- true", 2, "a100-40gb or a100-80gb"),
        ("--range 1..8 -- true", 2, "needs {}"),
        ("--range 8..1 -- true {}", 2, "1..8"),
        ("--world 8 -- torchrun x.py", 2, "takes the place of torchrun"),
        ("--on 1GiB --margin 900MiB -- true", 2, "leaves nothing"),
        ("--json -o - -- true", 2, "standard output"),
        ("-o missing/report.json -- true", 125, "does not exist"),
        ("-- no-such-program", 125, "not found"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(gpualloc, words, status, said):
    (line,) = gpualloc("fit", *words.split(), status=status).stderr.splitlines()
    assert said in line


def test_the_list_has_each_card_with_the_memory_that_cuda_offers(gpualloc):
    assert cards(gpualloc("fit", "--list", "--json"))["l4"]["total_bytes"] == 22558 * MIB
    assert "NVIDIA H100 80GB HBM3" in gpualloc("fit", "--list").stdout
    assert "--no-protect" in gpualloc("completions", "bash").stdout


def test_on_pytorch_a_direct_run_confirms_the_answer(gpualloc):
    # A data loader makes a socket there, whose path would be too long in a test's folder.
    del gpualloc.env["TMPDIR"]
    command = [environments.python("torch"), programs.path("fit/small_model.py")]
    card = cards(gpualloc("fit", "--on=1GiB", "--steps=10", "--margin=0", "--json", "--", *command, "{}", 10**6))[
        "1GiB"
    ]
    assert len(card["tries"]) <= 8 and not (gpualloc.folder / "model.pt").exists()
    gpualloc.run(*command, card["largest"], 10, machine="1GiB")
    assert "OutOfMemoryError" in gpualloc.run(*command, card["largest"] + 1, 10, machine="1GiB", status=1).stderr


def test_on_jax_the_answer_says_what_is_left_of_its_own_limit(gpualloc):
    script = """if True:
        import jax, json, numpy
        kept = jax.device_put(numpy.zeros(1 << 28, numpy.uint8)).block_until_ready()
        print(json.dumps(jax.devices()[0].memory_stats()))
    """
    command = [environments.python("jax"), "-c", script]
    own = gpualloc.run(*command, machine="1GiB", env=frameworks.NO_CLOUD).printed
    text = gpualloc("fit", "--on", "1GiB", "--margin", "0", "--", *command, env=frameworks.NO_CLOUD).stdout
    said = re.search(r"had (\d+) MiB left of its own (\d+) MiB", " ".join(text.split())).groups()
    expected = [own["bytes_limit"] - own["peak_bytes_in_use"], own["bytes_limit"]]
    assert [int(size) * MIB for size in said] == pytest.approx(expected, abs=MIB)


def test_a_jax_whose_pool_grows_is_said_to_have_the_room_left_and_can_use_it(gpualloc):
    script = "import jax, sys; kept = [jax.numpy.zeros(int(n) << 18).block_until_ready() for n in sys.argv[1:]]"
    command = [environments.python("jax-new"), "-c", script, "2800"]
    text = " ".join(gpualloc("fit", "--on", "4GiB", "--", *command, env=frameworks.NO_CLOUD).stdout.split())
    assert "its pool can grow into the room left. On 4GiB it used 2.73 GiB" in text
    gpualloc.run(*command, "600", machine="4GiB", env=frameworks.NO_CLOUD)
