"""`load`, and what the package must keep in step with the command."""

import json
import re
from datetime import datetime

from harness.cache import ROOT


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def test_load_keeps_every_figure(tracked, untracked):
    saved = tracked("""
        with gpualloc.region("a"):
            allocate(4 * MIB), error_of(allocate, 1 << 40)
    """).report
    shown = untracked("""
        import dataclasses, pathlib
        report = gpualloc.load(pathlib.Path("report.json"))
        assert report.processes[0].device(0).failures[0].requested_bytes == 1 << 40
        assert gpualloc.load("report.json", "report.json") == report
        print(json.dumps(dataclasses.asdict(report), default=str))
    """)
    assert datetime.fromisoformat(shown.pop("started_at")) == datetime.fromisoformat(saved.pop("started_at"))
    assert without_nulls(shown) == without_nulls(saved)


def test_load_names_a_file_that_is_no_report(untracked, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    shown = untracked("show(**{name: error_of(gpualloc.load, name) for name in ('other.json', '--missing.json')})")
    for name, error in shown.items():
        assert error.startswith("Error") and name in error


def test_the_types_have_the_fields_of_the_schema(untracked):
    shown = untracked("""
        kinds = {name: getattr(kind, "__dataclass_fields__", None) for name, kind in vars(gpualloc.report).items()}
        show(**{name: sorted(field.rstrip("_") for field in fields) for name, fields in kinds.items() if fields})
    """)
    schema = json.loads((ROOT / "docs" / "report.schema.json").read_text())
    kinds = {"Report": schema, **schema["$defs"]}
    assert shown == {name: sorted(kind["properties"]) for name, kind in kinds.items() if "properties" in kind}


def test_sizes_are_read_as_the_command_reads_them(gpualloc, tracked, untracked):
    texts = ["8G", "8gb", " 8 GiB ", "8Gi", "0.5T", ".5k", "1.G", "512B", "1.5B", "0", "1023.9M", "99.96M"]
    texts += ["8000", "", "G", "8X", "8BB", "8iB", "1e3G", "1.2.3G", "٨G"]
    shown = untracked(f"""
        from gpualloc._sizes import parse_size, show_size
        excess = lambda text: show_size((1 << 40) - parse_size(text))
        show(sizes=[None if error_of(parse_size, text) else excess(text) for text in {texts}])
    """)
    report = tracked("allocate(MIB)").report
    report["devices"][0]["layers"]["driver"]["peak_bytes"] = 1 << 40
    gpualloc.report_path.write_text(json.dumps(report))
    for text, excess in zip(texts, shown["sizes"]):
        done = gpualloc("report", "report.json", f"--budget={text}", status=2 if excess is None else 123)
        assert excess is None or f" {excess} over" in done.stderr, text


def test_only_the_warnings_that_make_a_count_incomplete_are_given_as_its_reasons(untracked):
    source = (ROOT / "model" / "src" / "warning.rs").read_text()
    incomplete, complete = (re.findall(r'= "(.+)",', part) for part in source.rsplit(" complete {", 1))
    shown = untracked(f"""
        from types import SimpleNamespace
        from gpualloc._stats import why_unreliable
        warnings = [SimpleNamespace(code=code, message=code) for code in {incomplete + complete}]
        show(reason=why_unreliable(SimpleNamespace(complete=False, warnings=warnings)))
    """)
    assert complete and shown["reason"] == f"the count is incomplete ({'; '.join(incomplete)})"
