"""Saved reports: the published sample, the ways in which it gets saved again, and files that are something else."""

import gzip
import json
from pathlib import Path

import jsonschema
import pytest
from harness.cache import ROOT

SAMPLE = Path(__file__).with_name("report-v1.json")
TEXT = SAMPLE.read_text()
REPORT = json.loads(TEXT)
INDENTED = json.dumps(REPORT, indent="\t", sort_keys=True)


def read(gpualloc, content, **options):
    (gpualloc.folder / "run.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return gpualloc("report", "run.json", "--json", **options)


def without_added_keys(value, sample):
    """Keys that the format has gained since the sample was saved come back, but only empty."""
    if isinstance(sample, dict):
        return {key: without_added_keys(one, sample.get(key)) for key, one in value.items() if one or key in sample}
    if isinstance(sample, list):
        return [without_added_keys(*pair) for pair in zip(value, sample, strict=True)]
    return value


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE.with_name("report-72b721d.json")], ids=lambda path: path.stem)
def test_a_report_of_each_release_opens_whole_with_its_verdicts(gpualloc, sample):
    saved = json.loads(sample.read_text())
    jsonschema.validate(saved, json.loads((ROOT / "docs" / "report.schema.json").read_text()))
    assert without_added_keys(json.loads(read(gpualloc, sample.read_text()).stdout), saved) == saved


def test_growth_that_was_saved_without_its_histories_is_still_told(gpualloc):
    assert "Likely cause: growth" in gpualloc("report", SAMPLE.with_name("report-72b721d.json")).stdout


SAVED_AGAIN = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": INDENTED.replace("\n", "\r\n"),
    "powershell": INDENTED.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + INDENTED).encode("utf-16-be"),
    "unknown keys": TEXT.replace('"layers"', '"later": [{"a": null}], "layers"'),
    "only floats": json.dumps(json.loads(TEXT, parse_int=float)),
    "stats list": f"\n[{TEXT}]",
    "joined by cat": TEXT + TEXT,
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_it_reads_the_same_when_saved_again(gpualloc, form):
    assert without_added_keys(json.loads(read(gpualloc, SAVED_AGAIN[form]).stdout), REPORT) == REPORT


def test_an_unknown_layer_is_shown_by_its_name(gpualloc):
    process = gpualloc.start("report", "-")
    assert "  cupy  " in process.communicate(TEXT.replace('"torch"', '"cupy"'), timeout=60)[0]


SOMETHING_ELSE = {
    "is empty": "\ufeff \n",
    "truncated": TEXT[: len(TEXT) // 2],
    "not a gpualloc report": '{"traceEvents": []}',
    "not JSON": "gpualloc: python train.py exited 0",
    "not valid JSON": "{'format': 1}",
    "web page": "<!doctype html>",
    "compressed": gzip.compress(TEXT.encode(), mtime=0),
    "version 2 report": '{"format": "gpualloc-report", "version": 2, "devices": {}}',
    "version 3 report": json.dumps(REPORT | dict(version=3)),
    "damaged: invalid value": json.dumps(REPORT).replace('"peak_bytes": ', '"peak_bytes": -', 1),
    "no report in it": "[]",
    "recursion limit": "[" * 100_000 + "]" * 100_000,
}


@pytest.mark.parametrize("cause", SOMETHING_ELSE)
def test_anything_else_gets_one_line_with_the_cause(gpualloc, cause):
    (line,) = read(gpualloc, SOMETHING_ELSE[cause], status=125).stderr.splitlines()
    assert line.startswith("gpualloc: cannot read run.json: ") and cause in line


def test_what_is_no_file_or_has_no_end_is_refused_at_once(gpualloc):
    with open(gpualloc.folder / "huge.json", "wb") as sparse:
        sparse.truncate(1 << 40)
    for path, cause in {"huge.json": "too large", "/dev/zero": "not JSON", ".": "folder", "gone": "No such"}.items():
        assert cause in gpualloc("report", SAMPLE, path, status=125, timeout=30).stderr


def test_one_output_never_replaces_another(gpualloc):
    assert "same file" in gpualloc("report", SAMPLE, "--html", "out", "--perfetto", "./out", status=2).stderr
    assert not (gpualloc.folder / "out").exists()


def test_an_output_never_replaces_a_report(gpualloc):
    for name in "run-0.json", "run-1.json":
        (gpualloc.folder / name).write_text(TEXT)
    assert "would be lost" in gpualloc("report", "--html", "run-0.json", "run-1.json", status=2).stderr
    assert (gpualloc.folder / "run-0.json").read_text() == TEXT
