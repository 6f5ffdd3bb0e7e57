"""Runs the gpualloc under test, with live state of its own and a time limit."""

import contextlib
import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.cache import ROOT

BINARY = Path(os.environ.get("GPUALLOC_TEST_BINARY") or ROOT / "target" / "release" / "gpualloc")
MACHINE = "2x16GiB"
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    report: dict

    @property
    def printed(self):
        """The JSON that the program printed last: its own account, from which expected values come."""
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def process(self):
        (process,) = self.report["processes"]
        return process

    def usage(self, ordinal=0):
        (usage,) = (usage for usage in self.process["devices"] if usage["ordinal"] == ordinal)
        return usage

    @property
    def warnings(self):
        return {warning["code"] for warning in self.report["warnings"]}


class Gpualloc:
    def __init__(self, folder):
        self.folder = folder
        self.report_path = folder / "report.json"
        self.env = {**os.environ, "GPUALLOC_DIR": str(folder / "state"), "GPUALLOC_QUEUE_DIR": str(folder / "queue")}
        # Without its bytecode cache, a framework is compiled again at every import.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        if "GPUALLOC_TEST_PRELOAD" in os.environ:
            self.env["LD_PRELOAD"] = os.environ["GPUALLOC_TEST_PRELOAD"]
        self._started = []

    def start(self, *arguments, env=None, binary=BINARY, **options):
        """Starts a command in a session of its own, on pipes. All of it is killed when the test ends."""
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        defaults = dict(pipes, cwd=self.folder, encoding="utf-8", errors="replace", start_new_session=True)
        argv = [item if isinstance(item, bytes) else str(item) for item in (binary, *arguments)]
        process = subprocess.Popen(argv, env={**self.env, **(env or {})}, **{**defaults, **options})
        self._started.append(process)
        return process

    def __call__(self, *arguments, status=0, timeout=300, **options):
        """Runs a command to its end. `status=None` accepts any exit status."""
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        assert status is None or process.returncode == status, f"status {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run_arguments(self, command, flags=(), machine=MACHINE):
        # Such a run stands for one on a GPU, whose files are real. A later --protect overrides this.
        simulate = ["--simulate", machine, "--no-protect"] if machine else []
        return ["run", *simulate, "-o", self.report_path, *flags, "--", *command]

    def run(self, *command, flags=(), machine=MACHINE, **options):
        """`gpualloc run` on a simulated machine, or with `machine=None` on this one."""
        done = self(*self.run_arguments(command, flags, machine), **options)
        return Run(done.returncode, done.stdout, done.stderr, self.report())

    def start_run(self, *command, flags=(), machine=MACHINE, **options):
        return self.start(*self.run_arguments(command, flags, machine), **options)

    def report(self):
        return json.loads(self.report_path.read_text())

    def close(self):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
