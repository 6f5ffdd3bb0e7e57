"""Programs rebuilt from public reports of running out of memory. Each one's docstring has its source and true cause."""

import re

import pytest
from harness import frameworks, programs

# The cause, and words of the explanation that lead to the report's fix.
EXPLAINED = {
    "anomaly_scores": ("size", "anomaly_scores.py:19 computes tensors as large as float32[784, 1512, 512]"),
    "checkpoint_switch": ("size", "`noise_source.owner.model` kept another"),
    "custom_function": ("waste", "`<SquashBackward>.result`"),
    "face_training": ("waste", "`del checkpoint`"),
    "image_prompt_patch": ("waste", "`<frame><local from_image>`"),
    "language_metrics": ("growth", "`gathered` in evaluate()"),
    "layer_similarity": ("size", "`del outputs`"),
    "orthogonal_updates": ("growth", "`projectors` keeps 3.13 GiB in autograd graphs"),
    "platform_game": ("growth", "`memory` keeps"),
    "point_completion": ("growth", "`meter.total` keeps"),
    "pose_demo": ("size", "float32[126, 2073600, 2]"),
    "private_training": ("growth", "`model[*].seen` keeps"),
    "robot_policy": ("size", "float32 weights in bfloat16"),
    "scan_reconstruction": ("growth", "torch.no_grad()"),
    "sequence_attribution": ("growth", ".saved_in` keeps"),
    "text_encoder_tuning": ("size", "activation checkpointing"),
    "tiny_vision_tower": ("size", "The input is float32[4, 3, 896, 896]"),
    "video_postprocess": ("size", "move it to the host"),
}


def path(name):
    return programs.path(f"explaining/reported/{name}.py")


def card(name):
    return re.search(r"Card: (\w+)", path(name).read_text())[1]


@pytest.fixture(scope="module")
def played(play):
    scenarios = {}
    for size in sorted(set(map(card, EXPLAINED))):
        names = [f"reported/{name}{fixed}" for name in EXPLAINED if card(name) == size for fixed in ("", "+fixed")]
        scenarios |= play("files.py", names, size, "models")
    return scenarios


@pytest.mark.parametrize("name", EXPLAINED)
def test_the_true_cause_comes_first_and_the_reports_fix_works(played, name):
    cause, words = EXPLAINED[name]
    failed = played[f"reported/{name}"]
    assert failed.failure["cause"] == cause and words in failed.summary.split("Kept by")[0]
    assert not played[f"reported/{name}+fixed"].facts["ran_out"]


@pytest.mark.parametrize(
    "name, environment, words",
    [("draft_model", "models", "expandable_segments:True"), ("soft_actor_critic", "jax", "larger than the whole card")],
)
def test_the_same_for_programs_that_need_a_process_of_their_own(gpualloc, name, environment, words):
    command, options = (frameworks.python(environment), path(name)), dict(machine=card(name), env=frameworks.NO_CLOUD)
    assert words in gpualloc.run(*command, status=1, **options).stderr.split("Likely cause")[1].split("Kept by")[0]
    gpualloc.run(*command, "fixed", **options)
