"""llama.cpp, held against its own log."""

import json
import re

import pytest
from harness import conda, llama, system
from harness.binary import BINARY, MIB

pytestmark = pytest.mark.heavy

LOGGED = {"parameters": "model", "kv-cache": "KV", "temporaries": "compute"}


@pytest.fixture
def serve(gpualloc):
    programs, model = conda.prefix("llama.cpp", "llama.cpp=7880=cuda129*") / "bin", gpualloc.folder / "model.gguf"
    llama.write_gguf(model)
    first, *rest = *system.only_loopback(), BINARY

    def run(own, program, theirs="", **options):
        command = programs / program, "-m", model, *theirs.split()
        return gpualloc(*rest, *own.split(), "--", *command, binary=first, **options)

    return run


@pytest.mark.parametrize("program", ["llama-server", "llama-cli"])
def test_fit_gives_the_tokens_of_the_cache(serve, program):
    (card,) = json.loads(serve("fit --on l4 --json", program, "-c 4096").stdout)["cards"]
    assert (card["verdict"], card["kv_cache_tokens"]) == ("yes", 4096)


def test_each_cards_buffers_are_those_of_the_log(gpualloc, serve):
    # With no vocabulary it ends once it has loaded the model, as it reads its prompt.
    done = serve("run --simulate 2xl4 -o report.json", "llama-completion", "-fit off -n 1 -p x -no-cnv", status=None)
    for usage in gpualloc.report()["processes"][0]["devices"]:
        found = {row["name"]: row["at_peak_bytes"] for row in usage["categories"] if row["at_peak_bytes"]}
        logged = {
            name: rf"CUDA{usage['ordinal']} {words} buffer size = +([\d.]+) MiB" for name, words in LOGGED.items()
        }
        expected = {name: re.findall(pattern, done.stderr)[-1] for name, pattern in logged.items()}
        assert {name: f"{size / MIB:.2f}" for name, size in found.items()} == expected
        assert usage["layers"]["ggml"]["peak_bytes"] == sum(found.values())
    assert len(gpualloc.report()["devices"]) == 2 and gpualloc.report()["complete"]


@pytest.mark.parametrize(("flags", "code"), [("", "refused"), ("-ngl 99", "size")])
def test_a_model_that_is_too_large_is_no(serve, flags, code):
    (card,) = json.loads(serve("fit --on 4GiB --json", "llama-server", f"-c 8192 {flags}", status=124).stdout)["cards"]
    assert card["cause"]["code"] == code and "shorter context" in card["cause"]["message"]


def test_the_longest_context_is_found(serve):
    (card,) = json.loads(serve("fit --on 8GiB --json", "llama-server", "-ngl 99 -c {}").stdout)["cards"]
    tries = {one["value"]: one["fits"] for one in card["tries"]}
    assert card["largest"] == card["kv_cache_tokens"] and not tries[card["largest"] + 1]
