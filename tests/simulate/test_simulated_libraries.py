"""cuDNN's workspaces are the real cuDNN's, and the other maths libraries run with a doubt."""

import pytest
from harness.binary import GIB, MIB

PROGRAM = "torch_libraries.py"


def test_a_convolution_has_the_published_workspace_and_a_later_run_need_not_ask(scenarios):
    results, doubts, _ = scenarios(
        "stack", PROGRAM, "convolution", "remembered", "plain", "benchmarked", machine="a100-80gb"
    )
    assert results["convolution"] == results["remembered"] == pytest.approx(4.02 * GIB, rel=0.01)
    (usual, again), (first, later) = results["plain"], results["benchmarked"]
    assert first > usual == again == later > 0
    assert not any(doubts.values())


def test_a_workspace_that_pytorch_does_without_is_no_failure(scenarios):
    results, _, run = scenarios("stack", PROGRAM, "does_without", "runs_out", machine="l4")
    assert results["does_without"] > 0 and results["runs_out"] is None and run.report["complete"]
    went_on, failed = (
        [one["recovered"] for one in process["devices"][0]["failures"]] for process in run.report["processes"][-2:]
    )
    assert went_on and all(went_on) and not failed[-1]


def test_attention_has_its_workspace_too(scenarios):
    results, doubts, _ = scenarios("stack", PROGRAM, "attention", machine="h100")
    # The gradient of the queries is summed in float32.
    assert results["attention"] >= 32 * MIB and doubts["attention"] == {}


@pytest.mark.parametrize("environment", ["torch", "torch-old"])
def test_solvers_and_recurrent_networks_run_with_a_doubt(scenarios, environment):
    results, doubts, _ = scenarios(environment, PROGRAM, "solvers", "recurrent")
    assert results["solvers"] == [[256], *[[256, 256]] * 4, [256], *[[256, 256]] * 3, [256, 33, 17], [256, 256]]
    assert "(cuSOLVER, cuFFT, cuSPARSE)" in doubts["solvers"]["workspace"] and "gap" not in doubts["solvers"]
    assert all(buffer == parameters for buffer, parameters in results["recurrent"])
    assert list(doubts["recurrent"]) == ["recurrent"]
