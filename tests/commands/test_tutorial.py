"""The tutorial's commands print what it shows."""

import re
import shlex

import pytest
from harness import environments
from harness.cache import ROOT

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
SESSIONS = re.findall(r"```console\n\$ gpualloc (.*?)\n(.*?)```", TUTORIAL, re.DOTALL)
(RESUME,) = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)


def words(command):
    return [environments.python("torch") if word == "python" else word for word in shlex.split(command)]


@pytest.mark.parametrize(("command", "shown"), SESSIONS, ids=[command for command, _ in SESSIONS])
def test_a_command_of_the_tutorial(gpualloc, tmp_path, command, shown):
    (tmp_path / "resume.py").write_text(RESUME)
    folder, status = (tmp_path, 1) if "resume.py" in command else (ROOT, 0)
    done = gpualloc(*words(command), cwd=folder, status=status, timeout=800)
    printed = " ".join((done.stdout + done.stderr).split())
    for part in shown.split("…"):
        assert " ".join(part.split()) in printed


def test_the_script_that_runs_out_fits_with_its_fix(gpualloc, tmp_path):
    (command,) = [command for command, _ in SESSIONS if "resume.py" in command]
    lines = RESUME.splitlines()
    (tmp_path / "resume.py").write_text("\n".join([*lines[:6], "del checkpoint", *lines[6:]]))
    gpualloc(*words(command), cwd=tmp_path)


def test_every_question_has_a_command():
    assert {"peak", "leak", "resume", "train"} == {re.search(r"(\w+)\.py", command)[1] for command, _ in SESSIONS}
