"""On a named card, PyTorch sees that card and chooses its kernels."""

import pytest
from harness.binary import MIB


@pytest.mark.parametrize(
    ("card", "seen"),
    [
        ("t4", ["ToCopyBackward0", "Tesla T4", 7, 40, 14909 * MIB]),
        ("l4", ["ScaledDotProductFlashAttentionBackward0", "NVIDIA L4", 8, 58, 22558 * MIB]),
    ],
)
def test_bfloat16_attention_is_fused_only_where_the_card_allows(scenarios, card, seen):
    results, doubts, _ = scenarios("torch", "torch_features.py", "attending", machine=card)
    assert results["attending"] == seen
    assert "cudnn-attention" not in doubts["attending"]


def test_two_h100s_run_cudnn_attention_graphs_data_parallel_and_shared_tensors(scenarios):
    names = ["attending", "capturing", "replicating", "sharing"]
    results, doubts, _ = scenarios("torch", "torch_features.py", *names, machine="2xh100")
    assert results == {
        "attending": ["ScaledDotProductCudnnAttentionBackward0", "NVIDIA H100 80GB HBM3", 9, 132, 81079 * MIB],
        "capturing": [2, 0],
        "replicating": [True, True],
        "sharing": ["cuda:0", 1 << 20, 0],
    }
    assert "cudnn-attention" in doubts["attending"]
