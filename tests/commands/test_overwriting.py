"""An output replaces an earlier output of its kind, and nothing else."""

import json
import sys

import pytest
from harness import programs
from harness.reports import report, save
from harness.tracking import finish, hear

SCRIPT = 'open("ran", "w")  # It saves a "gpualloc-report".\n'


@pytest.mark.parametrize("flag", ["-o", "--html"])
@pytest.mark.parametrize("command", ["run", "fit"])
def test_the_program_is_not_replaced_and_does_not_start(gpualloc, command, flag):
    (script := gpualloc.folder / "job.py").write_text(SCRIPT)
    (gpualloc.folder / "link").symlink_to(script)
    for name in "job.py", "link":
        assert "would be lost" in gpualloc(command, flag, name, "--", sys.executable, script, status=2).stderr
    assert script.read_text() == SCRIPT and not (gpualloc.folder / "ran").exists()


@pytest.mark.parametrize("flag", ["--html", "--perfetto"])
@pytest.mark.parametrize("text", [SCRIPT, "<!doctype html><title>Mine</title>", '{"learning_rate": 0.1}'])
def test_report_keeps_a_file_that_it_did_not_write(gpualloc, flag, text):
    (mine := gpualloc.folder / "mine").write_text(text)
    gpualloc("report", *save(gpualloc.folder, report()), flag, mine, status=2)
    assert mine.read_text() == text


def test_stats_replaces_only_a_report(gpualloc):
    job = gpualloc.start_run(programs.build("explaining/native.c", driver=True), "holds")
    hear(job)
    (config := gpualloc.folder / "config.json").write_text("{}")
    gpualloc("stats", "-o", config, status=2)
    assert config.read_text() == "{}"
    for _ in range(2):
        gpualloc("stats", "-o", "moment.json")
    finish(gpualloc, job)


def test_an_empty_file_or_an_earlier_output_of_the_same_kind_is_replaced(gpualloc):
    saved, page = gpualloc.folder / "run.json", gpualloc.folder / "run.html"
    saved.touch(), page.touch()
    for word in "first", "second":
        gpualloc("run", "-o", saved, "--html", page, "--", "true", word)
        gpualloc("report", saved, "--perfetto", "trace.json")
        assert all(word in path.read_text() for path in (saved, page, gpualloc.folder / "trace.json"))
        saved.write_text(json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True))
    assert "is a page" in gpualloc("run", "-o", page, "--", "true", status=2).stderr
    assert "is a report" in gpualloc("run", "--html", saved, "--", "true", status=2).stderr
