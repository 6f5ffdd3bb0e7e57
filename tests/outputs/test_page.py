"""The HTML report as a whole, in a browser."""

import json
import re
from pathlib import Path

from harness import environments, firefox
from harness.binary import GIB, MIB
from harness.cache import ROOT
from harness.reports import counter, failure, frame, process, report, site, torch_usage, usage
from pages import LINEAR, MAIN, boxes, readout, rectangles, rows, training

FIGURES_AND_PLACES = r"[\d.]+ [KMG]iB|[\w/…]+\.\w+:\d+"


def assert_has_all_of(page, summary):
    """Apart from sums of rows that the summary has no room for."""
    text = page.text_content("main")
    lines = [line for line in summary.splitlines() if not re.search(r"the rest|\d+ more", line)]
    expected = re.findall(FIGURES_AND_PLACES, "\n".join(lines))
    assert expected and [one for one in expected if one not in text] == []


def test_every_part_is_there(page_of):
    threads = [dict(tid=7, name="loader", layers={"torch": counter(GIB)})]
    regions = [dict(name="forward", count=2, layers={"torch": dict(peak_bytes=3 * GIB)})]
    terms = dict(layer="torch", in_use_bytes=4 * GIB, cached_bytes=GIB, other_libraries_bytes=0)
    made_up = training(threads=threads, regions=regions, breakdowns=[terms])
    made_up["processes"][0] |= dict(doubts=[dict(code="nccl", message="NCCL's own buffers")])
    made_up["processes"][0] |= dict(layers=dict(pinned=counter(GIB)), sites=[site(GIB, MAIN, layer="pinned")])
    page = page_of(made_up)
    expected = {
        ".top": "3 steps",
        ".tiles": "4.00 GiB",
        "#timeline": "driver",
        "#categories": "activations",
        "#breakdown-torch": "1.00 GiB cached",
        "#sites": "model.py:88",
        "#threads": "loader",
        "#libraries": "libc10_cuda.so",
        "#regions": "forward",
        "#host": "train.py:5",
        "#doubts": "NCCL's own buffers",
    }
    for selector, words in expected.items():
        assert words in page.inner_text(selector)


def test_a_training_run_shows_its_steps_and_all_that_its_summary_says(gpualloc, open_page):
    run = gpualloc.run(environments.python("torch"), ROOT / "examples/train.py", flags=["--html", "page.html"])
    ends = run.usage()["timeline"]["steps"]
    assert [end["step"] for end in ends] == [1, 2, 3, 4, 5]
    times = [run.process["started_s"], *(end["ended_s"] for end in ends), run.report["duration_s"]]
    assert times == sorted(set(times))
    page = open_page(gpualloc.folder / "page.html")
    assert_has_all_of(page, gpualloc("report", gpualloc.report_path).stdout)
    assert "parameters" in readout(page) and not [name for name in boxes(page) if "_call_impl" in name]
    page.get_by_role("button", name="Steps").click()
    assert page.locator(".labels .step").all_inner_texts() == ["step 1", "2", "3", "4", "5"]


def test_a_report_from_before_categories_gives_a_whole_page(show, page_of):
    old = json.loads(Path(__file__).with_name("report-v1.json").read_text())
    page = page_of(old)
    assert_has_all_of(page, show(old).stdout)
    assert page.locator("#timeline canvas").is_visible() and boxes(page) and rows(page, "#sites")
    assert not page.get_by_role("button", name="By module").is_visible()
    assert not re.search(r"undefined|NaN|\bnull\b", page.inner_text("main"))


def test_findings_come_before_the_figures(show, page_of):
    line = dict(layer="torch", grown_bytes=GIB, live_blocks=400, bytes_per_step=MIB, bytes_per_s=MIB, since_s=1.0)
    made_up = training(growth=[line | dict(stack=[frame("/project/train.py", number, "main")]) for number in (52, 53)])
    page = page_of(made_up)
    assert "train.py:52 keeps 1.00 MiB more each step" in page.inner_text(".top + .finding")
    assert rows(page, ".top + .finding")[1].startswith("1.00 GiB train.py:53")
    assert_has_all_of(page, show(made_up).stdout)


def test_an_out_of_memory_shows_the_pools_map(show, page_of):
    pins = [dict(pinned_bytes=3 * GIB, live_bytes=MIB, stack=[frame("/project/cache.py", 7, "keep")])]
    pool = dict(segments=12, largest_gap_bytes=GIB, other_streams_bytes=0, private_pools_bytes=0, pinned_by=pins)
    failed = failure(2 * GIB, GIB, cached_bytes=4 * GIB, cause="fragmentation", pool=pool)
    made_up = report(process(torch_usage(GIB, failures=[failed])), code=1)
    page = page_of(made_up)
    request, gap, others = (part["width"] for part in rectangles(page, "#pool .stack span"))
    assert [round(width / gap, 1) for width in (request, others)] == [2, 3]
    assert "12 segments" in page.inner_text("#pool") and rows(page, "#pool")[0].startswith("3.00 GiB cache.py:7")
    assert_has_all_of(page, show(made_up).stdout)


def test_a_line_that_pins_segments_has_one_plain_sentence_in_the_page_and_the_summary(show, page_of):
    keep = frame("/project/cache.py", 7, "keep")
    pins = [dict(pinned_bytes=GIB, live_bytes=MIB, stack=stack) for stack in ([keep], [keep, MAIN])]
    pool = dict(segments=12, largest_gap_bytes=GIB, other_streams_bytes=0, private_pools_bytes=0, pinned_by=pins)
    failed = failure(2 * GIB, GIB, cached_bytes=4 * GIB, cause="fragmentation", pool=pool)
    made_up = report(process(torch_usage(GIB, failures=[failed])), code=1)
    sentence = "2.00 GiB cache.py:7 uses 2.00 MiB of this, so the rest cannot be released"
    assert rows(page_of(made_up), "#pool") == [sentence]
    assert sentence in " ".join(show(made_up).stdout.split())


def test_a_survived_failure_has_its_place(page_of):
    page = page_of(report(process(torch_usage(GIB, failures=[failure(90 * GIB, GIB, cause="size")]))))
    assert page.inner_text("#survived").strip().endswith("at model.py:90 expand")


def test_source_lines_and_module_names_stay_text(page_of):
    text, path, kind = "x = '</script><img src=x>'", "<img src=y>", "<b onclick=z>"
    used = usage(site(GIB, LINEAR, MAIN | dict(text=text)))
    modules = [{"path": path, "class": kind, "at_peak_bytes": dict(activations=GIB)}]
    page = page_of(training(sites=used["sites"], modules=modules))
    page.locator(".flame button", has_text="main").hover()
    assert text in page.inner_text("#sites") and text in page.inner_text(".status")
    page.get_by_role("button", name="By module").click()
    assert f"{path} {kind}" in boxes(page) and f"1.00 GiB {path} {kind}" in rows(page, "#sites")
    assert page.locator("img, [onclick]").count() == 0


def test_the_theme_follows_the_system_and_can_be_switched(page_of):
    def is_dark(page):
        return int(page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")) < 128

    page = page_of(training(), color_scheme="dark")
    assert is_dark(page)
    page.click("#theme")
    assert not is_dark(page)


def test_the_simulated_badge_can_be_read_in_both_themes(page_of):
    def luminance(selector, part):
        colour = page.locator(selector).evaluate(f"(one) => getComputedStyle(one).{part}")
        channels = (int(channel) / 255 for channel in re.findall(r"\d+", colour))
        linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return sum(weight * channel for weight, channel in zip((0.2126, 0.7152, 0.0722), linear))

    page = page_of(training())
    for _ in "light", "dark":
        darker, lighter = sorted([luminance(".badge", "color"), luminance("body", "backgroundColor")])
        # What WCAG asks of small text.
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5
        page.click("#theme")


def test_the_rank_that_died_is_shown_first_and_any_other_can_be_chosen(page_of):
    def rank(number):
        failures = [failure(9 * GIB, GIB, cause="size")] if number == 5 else []
        used = torch_usage((number + 1) * MIB, failures=failures, gpu=number % 8)
        return process(used, rank=number, pid=number, host=f"node{number // 8}")

    page = page_of(report(*map(rank, range(100)), code=1))
    assert "rank 5 asked for 9.00 GiB" in page.inner_text("#out-of-memory")
    assert page.inner_text("#view h2").startswith("Rank 5 ")
    assert page.locator("#ranks tbody tr").first.inner_text().startswith("rank 99")
    page.get_by_label("Rank or host").fill("rank 11")
    page.locator("#ranks tbody tr:visible").click()
    assert "12.0 MiB" in page.inner_text(".tiles")
    page.reload()
    assert page.inner_text("#view h2").startswith("Rank 11 ") and page.inner_text(".chosen").startswith("rank 11")


def test_the_table_of_ranks_marks_a_peak_that_no_sample_caught(page_of):
    ranks = [process(torch_usage(GIB, gpu=rank), rank=rank, pid=rank) for rank in (0, 1)]
    ranks[0]["devices"][0]["layers"]["nvml"] = counter(GIB, exact=False)
    page = page_of(report(*ranks))
    assert sorted(row.split("1.00 GiB", 2)[2].strip() for row in rows(page, "#ranks")) == ["–", "≥1.00 GiB"]


def test_a_region_has_one_row_for_all_its_layers(page_of):
    regions = [dict(name="forward", count=2, layers=dict(torch=dict(peak_bytes=GIB), driver=dict(peak_bytes=2 * GIB)))]
    assert rows(page_of(training(regions=regions)), "#regions") == ["forward 1.00 GiB 2.00 GiB 2"]


def test_a_run_without_cuda_says_so(page_of):
    assert "No CUDA use was seen" in page_of(report()).inner_text("main")


def test_it_works_in_firefox(gpualloc, show):
    show(training(), flags=["--html", "page.html"])
    with firefox.opened(gpualloc.folder / "page.html", gpualloc.folder / "firefox") as page:
        assert "peak 4.00 GiB at 25s" in page.text(".labels")
        home = "\ue011"
        page.type(".chart", home)
        assert page.text(".when").startswith("0s to 10s")
        page.type("#flame input[type=search]", "attention")
        assert page.text("#found").startswith("3.00 GiB") and "optim.py" not in page.text("#sites")
        page.click(".flame .found")
        widths = "return ['.flame', '.flame .found'].map((one) => document.querySelector(one).offsetWidth)"
        assert len(set(page.evaluate(widths))) == 1
