"""Gates, diffs and pages of programs that really ran."""

import json
import re

from harness import environments, frameworks, programs

GROWING = programs.path("outputs/growing.py")
LEAKING_LINE = frameworks.line_of(GROWING, "the leak")


def test_two_moments_of_pytorch_show_the_line_that_grows_and_budgets_hold_to_the_byte(gpualloc):
    job = gpualloc.start_run(environments.python("torch"), GROWING, flags=["--budget", "torch=1MiB"])

    def moment(name):
        print(file=job.stdin, flush=True)
        figures = json.loads(job.stdout.readline())
        gpualloc("stats", job.pid, "-o", name)
        return figures

    before, after = moment("before.json"), moment("after.json")
    grown = after["live"] - before["live"]
    (part,) = json.loads(gpualloc("diff", "before.json", "after.json", "--json").stdout)["parts"]
    sites = [(one["source"], one["new_line"], one["live_bytes"]["change"]) for one in part["sites"]]
    assert sites == [("growing.py", LEAKING_LINE, grown)]
    gpualloc("diff", "before.json", "after.json", "--max-growth", f"{grown}B")
    gpualloc("diff", "before.json", "after.json", "--max-growth", f"{grown - 1}B", status=123)

    summary = job.communicate(timeout=300)[1]
    assert job.returncode == 123 and "--budget torch=1MiB is broken" in summary and "Never freed" not in summary
    for layer, peak in ("torch", after["peak"]), ("driver", after["reserved"]):
        gpualloc("report", gpualloc.report_path, "--budget", f"{layer}={peak}B", "--max-leak", "driver=0")
        gpualloc("report", gpualloc.report_path, "--budget", f"{layer}={peak - 1}B", status=123)


def test_a_gate_fails_a_quiet_run_and_yields_to_the_programs_own_failure(gpualloc):
    leaky = programs.build("outputs/named_leak.c", runtime=True)
    gpualloc.run(leaky, "worker", flags=["--max-leak", "3MiB", "--budget", "4MiB"])
    broken = gpualloc.run(leaky, "worker", flags=["--quiet", "--max-leak", "2MiB"], status=123)
    assert re.search(r"3.00 MiB came from .*\.c:43 leak\n", broken.stderr)
    assert "no use of CUDA" in gpualloc.run("true", flags=["--budget", "1GiB"], status=123).stderr
    gpualloc.run("sh", "-c", "exit 7", flags=["--budget", "1GiB"], status=7)


def test_markup_escapes_and_invalid_text_stay_text_in_every_output(gpualloc, open_page):
    thread, argument = b"<b>\"'\x1b[1m\xff\n", b"</script><!--<img src=x>\x1b]0;title\x07\xfe"
    command = programs.build("outputs/named_leak.c", runtime=True), thread, argument
    run = gpualloc.run(*command, flags=["--html", "page.html", "--max-leak", "0"], status=123)
    shown = {
        "thread": "<b>\"'\\u{1b}[1m\ufffd\\n",
        "argument": "</script><!--<img src=x>\\u{1b}]0;title\\u{7}\ufffd",
        "file": '<img src=x>"\\u{1b}[2J\ufffd.c:43',
    }
    page = open_page(gpualloc.folder / "page.html")
    for text in shown.values():
        assert text in run.stderr and text in page.inner_text("main")
    assert page.locator("img, td b").count() == 0 and shown["argument"] in page.title()

    trace = gpualloc("report", gpualloc.report_path, "--perfetto", "-").stdout
    assert shown["argument"] in json.loads(trace)["traceEvents"][0]["args"]["name"]
    gpualloc.report_path.rename(gpualloc.folder / "leak.json")
    gpualloc.run("true")
    diff = gpualloc("diff", gpualloc.report_path, "leak.json").stdout
    assert shown["file"] in diff
    assert not re.search("[\x1b\x07]", run.stderr + trace + diff + (gpualloc.folder / "page.html").read_text())


def test_json_has_no_character_that_a_terminal_obeys(gpualloc):
    word = "\x9b2J\u202e"
    assert gpualloc.run("true", word).report["command"] == ["true", word]
    for flags in (["--json"], ["--perfetto", "-"]):
        assert gpualloc("report", gpualloc.report_path, *flags).stdout.isascii()
