"""One short run that touches every hook of PyTorch, for processors on which the other tests would take too long."""

from harness import frameworks
from harness.checks import assert_adds_up

SCRIPT = "torch_small_run.py"


def test_the_peak_the_categories_and_the_lines_are_pytorchs(gpualloc):
    run = frameworks.run(gpualloc, "torch", SCRIPT)
    usage, truth = run.usage(), run.printed
    counter = usage["layers"]["torch"]
    assert run.report["complete"] and run.process["steps"] == 3 and counter["peak_phase"] == "backward"
    assert (counter["live_bytes"], counter["peak_bytes"]) == (truth["live"], truth["peak"])
    assert_adds_up(usage, "torch")
    live = {row["name"]: row["live_bytes"] for row in usage["categories"]}
    assert {name: live[name] for name in truth["sizes"]} == truth["sizes"]

    for category, marker in ("parameters", "weights"), ("gradients", "passes"), ("optimizer", "update"):
        sites = [site for site in usage["sites"] if site.get("category") == category and site["live_bytes"]]
        own = {frame["line"] for site in sites for frame in site["stack"] if (frame["file"] or "").endswith(SCRIPT)}
        assert own == {frameworks.line_of(SCRIPT, marker)}, category
