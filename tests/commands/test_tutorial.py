"""The tutorial's commands succeed, and print what it shows."""

import re
import shlex

import pytest
from harness import environments
from harness.cache import ROOT

SESSIONS = re.findall(
    r"```console\n\$ gpualloc (.*?)\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL
)


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_a_command_of_the_tutorial(gpualloc, command, shown):
    words = [environments.python("torch") if word == "python" else word for word in shlex.split(command)]
    done = gpualloc(*words, cwd=ROOT, timeout=800)
    printed = " ".join((done.stdout + done.stderr).split())
    for part in shown.split("…"):
        assert " ".join(part.split()) in printed


def test_every_question_has_a_command():
    assert {"peak", "leak", "train"} == {re.search(r"examples/(\w+)", command)[1] for command, _ in SESSIONS}
