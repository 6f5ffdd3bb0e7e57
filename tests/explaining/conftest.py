import json
from dataclasses import dataclass

import pytest
from harness import frameworks, programs
from harness.binary import Gpualloc


@dataclass
class Scenario:
    """One forked process of a run, as if it had been the whole job."""

    facts: dict
    process: dict
    report: dict
    script: object
    gpualloc: Gpualloc

    @property
    def usage(self):
        return self.process["devices"][0]

    @property
    def failure(self):
        return [failure for failure in self.usage["failures"] if not failure["recovered"]][-1]

    @property
    def summary(self):
        return " ".join(self.reported().stdout.split())

    def reported(self, *flags, status=0):
        exit = {"code": int(self.facts.get("ran_out", False)), "signal": None}
        warnings = [warning for warning in self.report["warnings"] if warning["process"] == self.process["id"]]
        path = self.gpualloc.folder / "scenario.json"
        path.write_text(json.dumps({**self.report, "processes": [self.process], "warnings": warnings, "exit": exit}))
        return self.gpualloc("report", path, *flags, status=status)

    def line(self, marker):
        return frameworks.line_of(self.script, marker)

    def lines(self, stack):
        return [frame["line"] for frame in stack if frame["file"] == str(self.script)]


@pytest.fixture
def native():
    return programs.build("explaining/native.c", driver=True)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Runs scenarios of a program of this folder on a simulated card, and gives them by name."""
    gpualloc = Gpualloc(tmp_path_factory.mktemp("scenarios"))

    def play(name, scenarios, machine, environment="torch", env=None, flags=()):
        script, env = programs.path(f"explaining/{name}"), {**frameworks.NO_CLOUD, **(env or {})}
        python = frameworks.python(environment)
        run = gpualloc.run(python, script, *scenarios, machine=machine, env=env, flags=flags, timeout=800)
        return {
            name: Scenario(facts, process, run.report, script, gpualloc)
            for name, (facts, process) in frameworks.accounts(run).items()
        }

    yield play
    gpualloc.close()
