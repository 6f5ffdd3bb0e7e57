"""Both pinned versions of vLLM, unchanged. docs/accuracy.md has the source of the published figures."""

import json
import re
import sys

import pytest
from harness import environments, llama, programs, system
from harness.binary import BINARY, GIB
from harness.cache import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1800)]

PUBLISHED = "--gpu-memory-utilization 0.95 --max-model-len 8192 --no-enable-prefix-caching"
PUBLISHED += " --max-num-batched-tokens 8192 --max-num-seqs 1024"
# Keys and values of 32 layers, each with 8 heads of 128 numbers in bfloat16.
TOKEN_BYTES = 2 * 32 * 8 * 128 * 2
both_versions = pytest.mark.parametrize("version", ["vllm-old", "vllm"])


@pytest.fixture
def isolated(gpualloc):
    gpualloc.env |= {"HOME": str(gpualloc.folder), "VLLM_HOST_IP": "127.0.0.1", "PYTHONPATH": str(ROOT / "tests")}
    first, *rest = *system.only_loopback(), sys.executable, programs.path("serving/with_hub.py"), BINARY
    return lambda *words, **options: gpualloc(*rest, *words, binary=first, timeout=1700, **options)


@pytest.fixture
def fit(isolated):
    def run(version, card, model, flags, status=0):
        server = environments.python(version).with_name("vllm"), "serve", model, *flags.split()
        answer = json.loads(isolated("fit", "--on", card, "--json", "--", *server, status=status).stdout)
        print(answer)
        return answer["cards"][0] | {"smallest_card": answer["smallest_card"]}

    return run


@pytest.fixture
def small(gpualloc):
    return llama.write(gpualloc.folder / "small", **llama.SMALL)


def test_one_card_has_a_little_less_cache_than_the_published_run(fit):
    card = fit("vllm-old", "h100", "a/llama", PUBLISHED)
    assert 0.99 * 476_016 <= card["kv_cache_tokens"] <= 476_016
    assert (card["verdict"], card["margin_bytes"], card["seen"]["whole_job"]) == ("yes", 0, True)
    assert "server-estimate" in [doubt["code"] for doubt in card["doubts"]]


def test_two_cards_have_a_little_less_cache_than_the_published_run(fit):
    card = fit("vllm-old", "2xh100", "a/llama", f"{PUBLISHED} --tensor-parallel-size 2")
    assert 0.98 * 63.76 <= card["kv_cache_tokens"] * TOKEN_BYTES / 2 / GIB <= 63.76


def test_a_context_that_leaves_no_room_is_no_with_the_engines_reason(fit):
    card = fit("vllm", "l4", "a/llama", "--enforce-eager", status=124)
    assert card["cause"]["code"] == "refused" and re.search(r"131072.*16\.0 GiB KV cache", card["cause"]["message"])
    # The weights and one request take 31 GiB, beside the context and a pass.
    assert card["smallest_card"] == "a100-40gb"


def test_the_longest_context_is_found_in_a_few_tries(fit):
    card = fit("vllm-old", "l4", "a/llama", "--enforce-eager --max-model-len {}")
    tries = {one["value"]: one["fits"] for one in card["tries"]}
    assert len(tries) <= 4 and tries[card["largest"]] and not tries[card["largest"] + 1]
    assert card["largest"] == card["kv_cache_tokens"]


@both_versions
def test_quantised_weights_and_an_fp8_cache(fit, small, version):
    card = fit(version, "h100", small, "--enforce-eager --quantization fp8 --kv-cache-dtype fp8")
    # A token takes a byte for each number, and the cache has nearly all of the card.
    assert 0.8 < card["kv_cache_tokens"] * (2 * 2 * 8 * 128) / card["total_bytes"] < 1


@both_versions
def test_it_generates_and_its_report_explains_the_peak(gpualloc, isolated, version):
    model, lengths = llama.write(gpualloc.folder / "llama"), gpualloc.folder / "lengths"
    command = environments.python(version), programs.path("serving/generate.py"), model, lengths
    flags = "--simulate", "h100", "--no-protect", "--max-growth", "10MiB", "-o", gpualloc.report_path
    done = isolated("run", *flags, "--", *command, env={"VLLM_WORKER_MULTIPROC_METHOD": "spawn"})
    assert json.loads(lengths.read_text()) == [8, 8, 8] and len((done.stdout + done.stderr).splitlines()) < 200

    (usage,) = (usage for process in gpualloc.report()["processes"] for usage in process["devices"] if usage["sites"])
    layer = "driver" if any(row["layer"] == "driver" for row in usage["categories"]) else "torch"
    rows = {row["name"]: row["at_peak_bytes"] for row in usage["categories"] if row["layer"] == layer}
    tokens = int(re.findall(r"KV cache size: ([\d,]+) tokens", done.stdout)[-1].replace(",", ""))
    assert rows["kv-cache"] == pytest.approx(tokens * TOKEN_BYTES, rel=0.005)
    named = sum(size for name, size in rows.items() if name not in ("other", "cached"))
    assert named >= 0.98 * usage["layers"]["driver"]["peak_bytes"]
    summary = done.stderr.partition("gpualloc: python")[2]
    print(summary)
    assert "kv-cache" in summary and not re.search(r"<string>|batch|Never freed|referenced at exit", summary)
