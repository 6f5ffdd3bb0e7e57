"""Each kind of waste is the cause on a small card and a finding on a large one, and sound programs have none."""

import pytest
from harness import programs

SCRIPT = "torch_waste.py"
# Each program's kind of waste, its variable, and the words of the fix that its cure applies.
WASTED = {
    "preview": ("unused-graph", "`first` in preview()", "torch.no_grad()"),
    "unfrozen_encoder": ("unused-gradients", "`encoder` in unfrozen_encoder()", "requires_grad_(False)"),
    "checkpoint": ("second-copy", "`saved['model']` in checkpoint()", "`del saved`"),
    "built_twice": ("second-copy", "`spare` in built_twice()", "`del spare`"),
    "cycles": ("garbage", "`<Result>.logits`", "Break the cycle"),
    "slices": ("small-view", "`firsts` in slices()", "`.clone()`"),
}
SOUND = [f"sound/{path.stem}" for path in sorted(programs.path("explaining/sound").glob("*.py"))]


@pytest.fixture(scope="module", params=["torch", "torch-old"])
def failed(play, request):
    names = [*WASTED, "long_sample"]
    return play(SCRIPT, [*names, *(f"{name}+cure" for name in names)], "4GiB", request.param)


@pytest.fixture(scope="module")
def fitted(play):
    return play(SCRIPT, [*WASTED, *(f"{name}+cure" for name in WASTED)], "24GiB")


@pytest.mark.parametrize("name", WASTED)
def test_waste_is_the_cause_and_its_fix_makes_the_program_fit(failed, name):
    kind, variable, fix = WASTED[name]
    failure, explanation = failed[name].failure, failed[name].summary.split("Kept by")[0]
    assert (failure["cause"], failure["waste"][0]["kind"]) == ("waste", kind)
    assert variable in explanation and fix in explanation
    assert sum(keeper["live_bytes"] for keeper in failure["keepers"]) == failure["live_bytes"]
    assert not failed[f"{name}+cure"].facts["ran_out"]


@pytest.mark.parametrize("name, marker", [("preview", "the preview"), ("checkpoint", "the load")])
def test_the_line_to_change_is_named(failed, name, marker):
    assert f"made at {SCRIPT}:{failed[name].line(marker)}" in failed[name].summary.split("Kept by")[0]


@pytest.mark.parametrize("name", WASTED)
def test_in_a_run_that_fits_waste_is_a_finding_until_it_is_fixed(fitted, name):
    _, variable, fix = WASTED[name]
    finding = fitted[name].summary.split("Waste:")[1]
    assert variable in finding and fix in finding
    assert "Waste:" not in fitted[f"{name}+cure"].summary


def test_a_large_input_is_shown_beside_the_largest_that_fitted(failed):
    failure, summary = failed["long_sample"].failure, failed["long_sample"].summary
    assert (failure["cause"], failure["shape"], failure["dtype"]) == ("large-input", [50000, 2048], "float32")
    assert "given float32[50000, 2048]" in summary and "had fitted, float32[2005, 2048]" in summary
    assert not failed["long_sample+cure"].facts["ran_out"]


def test_sound_programs_have_no_waste(play):
    for name, sound in play("files.py", SOUND, "8GiB").items():
        assert sound.usage["keepers"] and not sound.facts["ran_out"], name
        assert "Waste:" not in sound.summary and "Growing" not in sound.summary, name
