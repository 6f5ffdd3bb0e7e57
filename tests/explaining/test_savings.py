"""What a run that fits is told it could save, it saves."""

import re

import pytest
from harness.binary import GIB, MIB

CARD, SCRIPT = "24GiB", "torch_savings.py"
SIZE = r"([\d.]+) ([MG])iB"
# The words that hold each promise, and the peak of PyTorch's that it is about.
PROMISES = {
    "half_the_batch": (f"Activations take .*? saves about {SIZE}", "peak"),
    "logits": (f"Logits .*?float32.8192, 32000.*? saves about {SIZE}", "peak"),
    "inference": (f"Logits .*?Half the batch saves about {SIZE}", "peak"),
    "loss_in_pieces": (f"Logits .*? take {SIZE}.*?each piece under `torch.utils.checkpoint`", "peak"),
    "fewer_streams": (f"{SIZE} is cache.*?Use fewer", "reserved"),
    "graph_pools": (f"{SIZE} is cache.*?4 CUDA graphs each.*?with one `pool=`", "reserved"),
    "unused_graph": (f"{SIZE} is cache.*?are deleted and `torch.cuda.empty_cache", "reserved"),
    "optimizer_state": (f"state takes {SIZE}.*?Adafactor", "peak"),
    "optimizer_temporaries": (f"in _multi_tensor_adam, take {SIZE}.*?foreach=False", "peak"),
    "streams": (f"{SIZE} is cache.*?Each of 4 streams.*?empty_cache", "reserved"),
}
KEEP_WORKSPACES = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}


@pytest.fixture(scope="module")
def runs(play):
    cured = [*PROMISES, "checkpointing", "pinned"]
    names = [*cured, *(f"{name}+cure" for name in cured), "changing_sizes", "workspaces", "exported", "modest"]
    names += ["wide_layer", "small_vocabulary"]
    return play(SCRIPT, names, CARD, env=KEEP_WORKSPACES)


@pytest.fixture(scope="module")
def with_settings(play):
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True", "CUBLAS_WORKSPACE_CONFIG": ":16:8"}
    return play(
        SCRIPT, ["changing_sizes", "workspaces", "streams", "hole", "hole+cure"], CARD, env=KEEP_WORKSPACES | settings
    )


def stated(pattern, scenario):
    found = re.search(pattern, scenario.summary)
    assert found, scenario.summary
    return float(found[1]) * {"M": MIB, "G": GIB}[found[2]]


@pytest.mark.parametrize("name", PROMISES)
def test_the_remedy_saves_what_was_promised(runs, name):
    pattern, figure = PROMISES[name]
    saved = runs[name].facts[figure] - runs[f"{name}+cure"].facts[figure]
    assert saved == pytest.approx(stated(pattern, runs[name]), rel=0.1)


def test_checkpointing_saves_most_activations_and_is_not_advised_again(runs):
    before, after = runs["checkpointing"], runs["checkpointing+cure"]
    activations = stated(f"Activations take {SIZE}.*?checkpointing", before)
    assert before.facts["peak"] - after.facts["peak"] > 0.7 * activations
    assert "Activations take" in after.summary and "checkpointing (" not in after.summary


def test_expandable_segments_need_what_was_promised_and_are_not_advised_again(runs, with_settings):
    promised = stated(f"expandable_segments:True it would need about {SIZE}", runs["changing_sizes"])
    assert with_settings["changing_sizes"].facts["reserved"] == pytest.approx(promised, rel=0.1)
    assert runs["changing_sizes"].usage["growth"] == []
    assert all("expandable" not in scenario.summary for scenario in with_settings.values())


def test_what_expandable_segments_still_cache_is_given_back_on_request(with_settings):
    before, after = with_settings["hole"], with_settings["hole+cure"]
    promised = stated(f"{SIZE} is cache.*?empty_cache..` gives it back", before)
    assert before.facts["reserved"] - after.facts["reserved"] == pytest.approx(promised, rel=0.1)


def test_workspaces_are_named_and_their_setting_shrinks_them(runs, with_settings):
    promised = stated(f"workspaces take {SIZE}.*?CUBLAS_WORKSPACE_CONFIG=:16:8", runs["workspaces"])
    saved = runs["workspaces"].facts["peak"] - with_settings["workspaces"].facts["peak"]
    assert saved == pytest.approx(promised, rel=0.1) and "=:16:8" not in with_settings["workspaces"].summary


def test_max_leak_does_not_lay_workspaces_to_the_users_line(runs):
    message = runs["workspaces"].reported("--max-leak", "0", status=123).stderr
    assert "cuBLAS's workspaces" in message and "came from" not in message


def test_registering_saves_what_pinned_memory_loses_to_rounding(runs):
    before, after = (runs[name].process["layers"]["pinned"]["peak_bytes"] for name in ["pinned", "pinned+cure"])
    assert before - after == pytest.approx(stated(f"cudaHostRegister` saves {SIZE}", runs["pinned"]), rel=0.1)


def test_a_tensor_that_was_sent_to_another_process_is_pointed_out_and_is_freed_as_advised(runs):
    sender = runs["exported"]
    assert "256 MiB was exported" in sender.summary and f"torch_savings.py:{sender.line('sent')}" in sender.summary
    assert "ipc_collect()" in sender.summary and sender.facts["live"] == [256 * MIB, 256 * MIB, 0]


def test_logits_are_named_only_where_there_is_a_vocabulary(runs):
    assert "Activations take" in runs["wide_layer"].summary and "ogits" not in runs["wide_layer"].summary
    assert "such as float32[16384, 8192], take 512 MiB" in runs["small_vocabulary"].summary


def test_a_modest_run_is_told_nothing(runs):
    assert not re.search("of the peak [(]|is cache|Growing", runs["modest"].summary)
