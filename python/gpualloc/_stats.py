"""Reports: of the job that this process is part of, and from files."""

from __future__ import annotations

import json
import os
import sys

from . import _command, _tracker
from ._decode import decode
from .report import Process, Report

#: The job is found through its variables, which the program may change later.
_ENVIRONMENT = dict(os.environ)
#: The warnings that make a report incomplete, as in model/src/warning.rs.
_INCOMPLETE = (
    "not-injected",
    "state-damaged",
    "state-unavailable",
    "unattended",
    "uncounted",
    "unknown-function",
    "untracked-process",
)


def stats() -> Process:
    """This process as it is now. It takes a run of the `gpualloc` command, so in a loop prefer `scalars`."""
    report = job()
    return own_process(report) or _idle_process(report)


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Report:
    """A saved report. Several, one for each node or rank, become one job."""
    # To the command, "-" would mean its input.
    paths = ["./-" if os.fspath(each) == "-" else os.fspath(each) for each in (path, *more)]
    return decode(Report, json.loads(_command.output(["report", "--json", "--", *paths])))


def job() -> Report:
    _tracker.require()
    (report,) = json.loads(_command.output(["stats", "--json", str(os.getpid())], _ENVIRONMENT))
    return decode(Report, report)


def job_folders() -> list[str]:
    """Where the jobs around this process keep their live state."""
    state, names = os.path.split(_ENVIRONMENT.get("GPUALLOC_JOB", ""))
    return [os.path.join(state, name) for name in names.split(",") if name]


def describe(parts: list[str]) -> str:
    """Parts of this process's summary as text: "failure", "peak" or "now"."""
    arguments = ["stats", f"--parts={','.join(parts)}", str(os.getpid())]
    return _command.output(arguments, _ENVIRONMENT).decode(errors="replace").rstrip()


def own_process(report: Report) -> Process | None:
    """None until it has used CUDA."""
    return next((process for process in report.processes if process.running and process.pid == os.getpid()), None)


def why_unreliable(report: Report) -> str | None:
    """Why the figures cannot be trusted, if so."""
    if report.complete:
        return None
    reasons = dict.fromkeys(warning.message for warning in report.warnings if warning.code in _INCOMPLETE)
    return f"the count is incomplete ({'; '.join(reasons)})"


def _idle_process(report: Report) -> Process:
    return Process(
        id=f"{report.host}:{os.getpid()}",
        host=report.host,
        pid=os.getpid(),
        ppid=os.getppid(),
        command=list(getattr(sys, "orig_argv", sys.argv)),
        rank=None,
        running=True,
        started_s=report.duration_s,
        ended_s=None,
        rss_bytes=None,
        peak_rss_bytes=None,
        layers={},
        sites=[],
        devices=[],
    )
