"""The HTML report, in a browser."""

import pytest
from harness.binary import GIB, MIB
from harness.reports import counter, failure, frame, pool, process, report, site, torch_usage, usage

MAIN = frame("/project/train.py", 5, "main")
LINEAR = frame("/env/site-packages/torch/linear.py", 9, "linear")


@pytest.fixture
def page_of(gpualloc, show, open_page):
    def page_of(made_up, **options):
        show(made_up, flags=["--html", "page.html"])
        return open_page(gpualloc.folder / "page.html", **options)

    return page_of


def training():
    attention = site(3 * GIB, LINEAR, frame("/project/model.py", 88, "attention"), MAIN)
    optimizer = site(GIB, frame("/project/optim.py", 41, "step"), MAIN, live=GIB)
    threads = [dict(tid=7, name="loader", layers={"torch": counter(GIB)})]
    regions = [dict(name="forward", count=2, layers={"torch": dict(peak_bytes=3 * GIB)})]
    terms = dict(in_use_bytes=4 * GIB, cached_bytes=GIB, other_libraries_bytes=0, unattributed_bytes=None)
    used = usage(attention, optimizer, pool(5 * GIB), threads=threads, regions=regions)
    return report(process(used | dict(breakdowns=[dict(terms, layer="torch")])), simulated=True)


def frames(page, selector=".flame button"):
    return sorted(page.locator(f"{selector} span").all_text_contents())


def test_every_part_is_there(page_of):
    page = page_of(training())
    expected = {
        ".top": "simulated GPUs",
        ".tiles": "4.00 GiB",
        "#timeline": "driver",
        "#breakdown-torch": "1.00 GiB cached",
        "#sites": "model.py:88",
        "#threads": "loader",
        "#libraries": "libc10_cuda.so",
        "#regions": "forward",
    }
    for selector, words in expected.items():
        assert words in page.inner_text(selector)


def test_the_flame_graph_zooms_searches_and_switches(page_of):
    page = page_of(training())
    step = page.locator(".flame button", has_text="step optim.py:41")
    whole = page.locator(".flame").bounding_box()["width"]
    assert step.bounding_box()["width"] == pytest.approx(whole / 4, abs=1)
    step.click()
    assert step.bounding_box()["width"] == pytest.approx(whole, abs=1)
    assert frames(page) == ["all", "main train.py:5", "step optim.py:41"]

    page.locator(".flame button", has_text="all").click()
    page.get_by_label("Search").fill("ATTEN")
    assert frames(page, ".flame .found") == ["attention model.py:88"]
    assert "3.00 GiB (75%)" in page.inner_text("#found") and "optim.py" not in page.inner_text("#sites")

    assert "linear linear.py:9" in frames(page)
    page.get_by_label("Only my code").check()
    assert frames(page) == ["all", "attention model.py:88", "main train.py:5", "step optim.py:41"]
    page.get_by_role("button", name="At the end").click()
    assert frames(page) == ["all", "main train.py:5", "step optim.py:41"]


def test_the_theme_follows_the_system_and_can_be_switched(page_of):
    def is_dark(page):
        return int(page.evaluate(r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")) < 128

    page = page_of(training(), color_scheme="dark")
    assert is_dark(page)
    page.click("#theme")
    assert not is_dark(page)


def test_a_spike_in_a_long_timeline_is_drawn_at_full_height(page_of):
    values = [MIB] * 100_000
    values[54_321] = 40 * GIB
    timeline = dict(start_s=0, interval_s=0.36, layers={"torch": values})
    page = page_of(report(process(torch_usage(40 * GIB, timeline=timeline))))
    # Only the line can be this far below the mark on the peak and above the rest.
    inked = """() => {
        const chart = shown.timeline.chart;
        const [x, y] = [chart.valToPos(54321 * 0.36, "x", true), chart.valToPos(39 * 2 ** 30, "y", true)];
        return [x, x - 30].map((left) => Math.max(...chart.ctx.getImageData(left - 2, y, 5, 1).data));
    }"""
    at_spike, beside = page.evaluate(inked)
    assert at_spike > 0 and beside == 0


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


def test_the_smallest_of_very_many_sites_stay_counted(page_of):
    small = [site(MIB, frame("/project/many.py", line, "f"), MAIN) for line in range(32 * 1024)]
    page = page_of(report(process(usage(*small, site(8 * GIB, frame("/project/big.py", 1, "g"), MAIN)))))
    assert "40.0 GiB" in page.locator(".flame button", has_text="main").inner_text()
    assert "g big.py:1" in frames(page) and "counted in their callers" in page.inner_text(".status")


def test_a_run_without_cuda_says_so(page_of):
    assert "No CUDA use was seen" in page_of(report()).inner_text("main")
