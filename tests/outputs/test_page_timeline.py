"""The page's timeline, in a browser."""

import itertools

import pytest
from harness.binary import GIB, MIB
from harness.reports import failure, frame, process, report, torch_usage
from pages import PHONE, readout, rectangles, training

GROWTH = dict(layer="torch", grown_bytes=3 * GIB, live_blocks=400, bytes_per_step=GIB, bytes_per_s=100 * MIB)
GROWTH |= dict(since_s=5.0, stack=[frame("/project/train.py", 52, "main")])


def point(page, seconds):
    box = page.locator(".u-over").bounding_box()
    return dict(x=box["width"] * seconds / 40, y=box["height"] / 2)


def window(page):
    return page.evaluate("[shown.timeline.chart.scales.x.min, shown.timeline.chart.scales.x.max]")


def test_the_time_and_step_of_the_peak_are_written_and_read_out_first(page_of):
    page = page_of(training())
    assert "after 25s, in the backward pass of step 2" in page.inner_text(".tiles")
    assert "peak 4.00 GiB at 25s" in page.inner_text(".labels")
    assert readout(page).startswith("20s to 30s · the peak, in the backward pass of step 2 optimizer 1.00 GiB")
    assert page.locator(".labels .step").all_inner_texts() == ["step 1", "2", "3"]


def test_the_readout_gives_what_is_drawn_across_the_whole_of_an_interval(page_of):
    page = page_of(training())
    for seconds in 10.5, 19.5:
        page.hover(".u-over", position=point(page, seconds))
        assert readout(page).endswith("torch 2.00 GiB driver 5.00 GiB nvml 6.00 GiB")


def test_categories_are_stacked_in_the_colours_of_their_keys(page_of):
    page = page_of(training())
    colour_at = """([seconds, gib]) => {
        const chart = shown.timeline.chart;
        const [x, y] = [chart.valToPos(seconds, "x", true), chart.valToPos(gib * 2 ** 30, "y", true)];
        const pixel = chart.ctx.getImageData(x, y, 1, 1);
        return `rgb(${pixel.data.slice(0, 3).join(", ")})`;
    }"""
    keys = page.locator(".areas .swatch").evaluate_all("all => all.map((one) => getComputedStyle(one).backgroundColor)")
    assert [page.evaluate(colour_at, [23, gib]) for gib in (0.5, 3.5)] == keys and keys[0] != keys[1]
    page.locator(".areas button", has_text="optimizer").click()
    assert [page.evaluate(colour_at, [23, gib]) == keys[1] for gib in (0.5, 3.5)] == [True, False]


def test_a_category_from_a_later_version_is_drawn_too(page_of):
    made_up = training()
    (used,) = made_up["processes"][0]["devices"]
    used["categories"][0]["name"] = "kv cache"
    used["timeline"]["categories"]["kv cache"] = used["timeline"]["categories"].pop("optimizer")
    page = page_of(made_up)
    assert "kv cache 1.00 GiB" in readout(page) and "kv cache" in page.inner_text("#categories")


def test_keys_move_the_cursor(page_of):
    page = page_of(training())
    page.get_by_role("slider").focus()
    for key, start in ("ArrowLeft", "10s to"), ("Home", "0s to"), ("End", "30s to"), ("p", "20s to"):
        page.keyboard.press(key)
        assert readout(page).startswith(start)
    assert "torch 4.00 GiB" in page.get_by_role("slider").get_attribute("aria-valuetext")


def test_a_finger_moves_the_cursor(page_of):
    page = page_of(training(), **PHONE)
    page.tap(".u-over", position=point(page, 35))
    assert readout(page).startswith("30s to 40s · step 3")


def test_a_zoom_outlasts_every_toggle(page_of):
    timeline = dict(start_s=0, interval_s=1, layers={"torch": [GIB] * 40})
    page = page_of(report(*(process(torch_usage(GIB, timeline=timeline), rank=rank, pid=rank) for rank in (0, 1))))
    chart = page.locator(".u-over")
    chart.drag_to(chart, source_position=point(page, 10), target_position=point(page, 20))
    assert window(page) == pytest.approx([10, 20], abs=0.1)
    for toggle in "#theme", "#timeline input", ".lines button", "#row-1":
        page.click(toggle)
        assert window(page) == pytest.approx([10, 20], abs=0.1)
    page.get_by_role("slider").press("Escape")
    assert window(page) == [0, 40]
    page.get_by_role("slider").press("+")
    page.get_by_role("button", name="Zoom in").click()
    start, end = window(page)
    assert end - start == pytest.approx(10)


def test_the_steps_can_be_made_to_fill_the_chart(page_of):
    steps = [dict(step=step, ended_s=20.0 + step) for step in (2, 3, 4)]
    timeline = dict(start_s=0, interval_s=1, layers={"torch": [GIB] * 40}, steps=steps)
    page = page_of(report(process(torch_usage(GIB, timeline=timeline))))
    page.get_by_role("button", name="Steps").click()
    start, end = window(page)
    assert 15 < start <= 20 and 24 <= end < 30


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["wide", "narrow"])
def test_labels_neither_collide_nor_leave_the_chart(page_of, screen):
    made_up = training(growth=[GROWTH], failures=[failure(GIB, 4 * GIB, at_s=39.9)])
    made_up["devices"][0]["total_bytes"] = 7 * GIB
    made_up["processes"][0]["devices"][0]["layers"]["torch"] |= dict(peak_at_s=0.1, peak_bytes=7 * GIB)
    page = page_of(made_up, **screen)
    words = page.locator(".labels span:not(.step)").all_inner_texts()
    assert words == [
        "peak 7.00 GiB at 0.1s",
        "capacity 7.00 GiB",
        "out of memory",
        "+1.00 GiB each step at train.py:52",
    ]
    labels, (chart,) = rectangles(page, ".labels span"), rectangles(page, ".chart")
    for label in labels:
        assert chart["left"] <= label["left"] and label["right"] <= chart["right"] and chart["top"] <= label["top"]
    for a, b in itertools.combinations(labels, 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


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
