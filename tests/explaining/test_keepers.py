"""Each way of keeping a tensor gets the path that its author would write, and dropping that frees what was promised."""

import json

import pytest
from harness import frameworks, programs
from harness.binary import MIB
from harness.cache import ROOT
from harness.processes import read_line

# The path, the function and the kind.
KEPT = {
    "attributes": ("held.history[*]['loss']", None, "variable"),
    "attributes_in_a_dict": ("held.history[*]['loss']", None, "variable"),
    "slots": ("held.second", None, "variable"),
    "containers": ("held['first']", None, "variable"),
    "closure": ("held<closure logits>", None, "variable"),
    "generator": ("held<local batch>", None, "variable"),
    "exception": ("held.__traceback__<local scores>", None, "variable"),
    "nested_a_million_deep": ("held", None, "variable"),
    "model": ("held", None, "variable"),
    "hook": ("held.layer4._forward_hooks[*].history[*]['loss']", None, "variable"),
    "keys_that_are_data": ("held", None, "variable"),
    "cache": ("cached<cache>", None, "variable"),
    "default": ("with_default.__defaults__", None, "variable"),
    "class_attribute": ("Logger.shared", None, "variable"),
    "library_global": ("json.kept", None, "variable"),
    "garbage": (None, None, "garbage"),
    "local_of_another_thread": ("upcoming", "prefetch", "variable"),
}
OTHERS = ["graphs", "linked_list", "list_being_built", "untouched", "busy_threads"]
OTHER_PYTHONS = [pytest.param(f"torch@3.{minor}", marks=pytest.mark.heavy) for minor in (9, 10, 12, 13, 14, 15)]


@pytest.fixture(scope="module", params=["torch", "torch-old", *OTHER_PYTHONS])
def kept(play, request):
    return play("torch_keepers.py", [*KEPT, *OTHERS], "16GiB", request.param)


def named(keeper):
    return keeper["path"], keeper["function"], keeper["kind"]


@pytest.mark.parametrize("name", KEPT)
def test_dropping_the_named_variable_frees_the_promised_bytes(kept, name):
    keepers, facts = kept[name].usage["keepers"], kept[name].facts
    assert (named(keepers[0]), keepers[0]["live_bytes"]) == (KEPT[name], facts["freed"])
    assert sum(keeper["live_bytes"] for keeper in keepers) == facts["live"]


def test_a_tensor_is_told_from_the_graph_behind_it(kept):
    sizes = {named(keeper): keeper["live_bytes"] for keeper in kept["graphs"].usage["keepers"]}
    assert sizes["held", None, "graph"] + sizes["held", None, "variable"] == kept["graphs"].facts["freed"]
    assert (sizes["held", None, "graph"], sizes["weights", None, "variable"]) == (24 * MIB, 12 * MIB)


def test_a_chain_and_a_list_without_a_variable_have_short_paths(kept):
    assert [keeper["path"] for keeper in kept["linked_list"].usage["keepers"]] == ["held.earlier.value", "held.value"]
    (building,) = kept["list_being_built"].usage["keepers"]
    assert (building["path"], building["live_bytes"]) == ("<list>", kept["list_being_built"].facts["freed"])


def test_garbage_says_which_object_holds_it(kept):
    assert kept["garbage"].usage["keepers"][0]["cycle"] == "<SimpleNamespace>.logits"


def test_a_search_runs_no_python_and_changes_nothing(kept):
    facts = kept["untouched"].facts
    assert (facts["noticed"], facts["same"], facts["collecting"]) == ([], True, False)
    assert "garbage" in [keeper["kind"] for keeper in kept["untouched"].usage["keepers"]]


def test_searches_run_beside_threads_that_allocate(kept):
    assert kept["busy_threads"].facts["searches"] == 40 and kept["busy_threads"].report["complete"]


def test_a_search_that_is_cut_short_says_so_and_still_adds_up(play):
    (large,) = play("torch_keepers.py", ["ten_million_objects"], "16GiB").values()
    search, sizes = large.usage["searches"][-1], {one["kind"]: one["live_bytes"] for one in large.usage["keepers"]}
    assert sum(sizes.values()) == large.facts["live"] and sizes["variable"] >= 4 * MIB
    assert search["cut_short"] == ("native" in sizes)
    assert search["cut_short"] == ("cut short" in large.reported("--by", "keeper").stdout)


@pytest.mark.parametrize("flag", ["--no-keepers", "--no-categories"])
def test_a_flag_turns_the_search_off(play, flag):
    (failed,) = play("torch_failures.py", ["piled_up"], "4GiB", flags=[flag]).values()
    assert (failed.usage["keepers"], failed.failure["keepers"]) == (None, None)
    assert "there has been no search" in failed.reported("--by", "keeper").stdout


def test_without_the_gil_the_search_steps_aside_and_says_so(play):
    (failed,) = play("torch_failures.py", ["piled_up"], "4GiB", "torch@3.14t").values()
    assert failed.failure["keepers"] is None and failed.failure["live_bytes"] > 0
    assert "unknown-python" in [warning["code"] for warning in failed.report["warnings"]]
    assert "there has been no search" in failed.reported("--by", "keeper").stdout


@pytest.mark.parametrize("environment", ["jax-old", "jax", "jax-new"])
def test_jaxs_arrays_have_keepers_on_request_and_at_a_failure(gpualloc, environment):
    command = frameworks.python(environment), programs.path("explaining/jax_keepers.py")
    run = gpualloc.run(*command, "drop", machine="2GiB", env=frameworks.NO_CLOUD)
    sizes = {keeper["path"]: keeper["live_bytes"] for keeper in run.usage()["keepers"]}
    assert (sizes["history[*]['loss']"], sizes["weights['dense']"]) == (run.printed["freed"], 8 * MIB)
    assert sum(sizes.values()) == run.printed["live"]
    failed = gpualloc.run(*command, "fill", machine="2GiB", env=frameworks.NO_CLOUD, status=1)
    assert "history[*]['loss']" in failed.stderr.split("Kept by")[1].splitlines()[1]


SERVER = """
import select, sys, torch, gpualloc
cache = {"keys": torch.ones(4 << 20, device="cuda") + 1}
found = gpualloc.keepers()
is_escaped = "<td>cache[&#x27;keys&#x27;]</td>" in found._repr_html_()
print([(one.path, one.live_bytes) for one in found], is_escaped, flush=True)
later = cache["keys"] + 1
print(flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    later.add_(1)
"""


def test_python_and_stats_search_on_request(gpualloc):
    job = gpualloc.start_run(frameworks.python("torch"), "-c", SERVER, env={"PYTHONPATH": str(ROOT / "python")})
    assert read_line(job.stdout).strip() == f"""[("cache['keys']", {16 * MIB})] True"""
    read_line(job.stdout)
    assert "16.0 MiB  later" in gpualloc("stats", "--keepers").stdout
    (report,) = json.loads(gpualloc("stats", "--keepers", "--json").stdout)
    assert {keeper["path"] for keeper in report["processes"][0]["devices"][0]["keepers"]} == {"cache['keys']", "later"}
