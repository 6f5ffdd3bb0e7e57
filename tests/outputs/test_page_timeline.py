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
        assert readout(page).endswith("torch 2.00 GiB driver 5.00 GiB nvml 6.00 GiB (older sample)")


def test_an_old_sample_is_left_out_once_more_than_it_has_been_counted(page_of):
    made_up = training()
    layers = made_up["processes"][0]["devices"][0]["timeline"]["layers"]
    layers |= dict(driver=[2 * GIB, 2 * GIB, 5 * GIB, 5 * GIB], nvml=[3 * GIB, None, None, 7 * GIB])
    page = page_of(made_up)
    assert readout(page).endswith("torch 4.00 GiB driver 5.00 GiB nvml no sample")
    drawn = page.evaluate("shown.timeline.chart.data")
    assert [3 * GIB, 3 * GIB, None, 7 * GIB, 7 * GIB] in drawn


def test_the_axis_fits_what_is_shown_unless_the_card_is_asked_for(page_of):
    made_up = training()
    made_up["devices"][0]["total_bytes"] = 16 * GIB
    page = page_of(made_up)

    def top_gib():
        return page.evaluate("shown.timeline.chart.scales.y.max") / GIB

    assert top_gib() > 16
    for name, highest_gib in ("nvml", 5), ("driver", 4), ("torch", 4), ("activations", 1):
        page.locator(".series button", has_text=name).click()
        assert highest_gib < top_gib() < 1.2 * highest_gib
    page.get_by_label("Scale to the card").check()
    assert top_gib() > 16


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


def stepping(rank, first_s, ends):
    """It loads a model, takes steps from `first_s` on, and has its peak in its first second."""
    activations = [GIB if first_s <= second < ends[max(ends)] else 0 for second in range(40)]
    steps = [dict(step=step, ended_s=ended_s) for step, ended_s in ends.items()]
    made_up = training()["processes"][0] | dict(rank=rank, pid=rank, id=str(rank), steps=max(ends))
    (used,) = made_up["devices"]
    used["layers"]["torch"] |= dict(peak_at_s=0.5)
    torch = [4 * GIB] + [GIB + size for size in activations[1:]]
    categories = dict(optimizer=[GIB] * 40, activations=activations)
    used["timeline"] = dict(start_s=0, interval_s=1, layers=dict(torch=torch), categories=categories, steps=steps)
    return made_up


def read_out_seconds(page):
    return int(page.inner_text(".when").split("s to ")[0])


@pytest.mark.parametrize("first_kept", [1, 2])
def test_steps_fill_the_chart_from_the_start_of_a_slow_first_one(page_of, first_kept):
    page = page_of(report(stepping(0, 10, {step: 20 + step for step in range(first_kept, 5)})))
    page.get_by_role("button", name="Steps").click()
    start, end = window(page)
    assert 5 < start <= 10 and 24 <= end < 30


def test_the_readout_follows_the_chart_to_the_steps_and_to_another_rank(page_of):
    page = page_of(report(stepping(0, 10, {1: 12, 2: 14}), stepping(1, 30, {1: 32, 2: 34})))
    page.get_by_role("button", name="Steps").click()
    for rank, first_s in (0, 10), (1, 30), (0, 10):
        page.get_by_role("button", name=f"rank {rank}").click()
        assert read_out_seconds(page) == first_s and page.locator(".cursor").is_visible()
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_role("button", name="rank 1").click()
    start, end = window(page)
    assert start - 1 < read_out_seconds(page) < end < 20


def test_the_interval_in_which_the_last_step_ends_is_not_said_to_come_after_an_earlier_one(page_of):
    page = page_of(report(stepping(0, 10, {1: 12, 2: 14.5})))
    for seconds, words in (11.5, "up to step 1"), (13.5, "step 2"), (14.5, "from step 2 on"), (15.5, "after step 2"):
        page.hover(".u-over", position=point(page, seconds))
        assert page.inner_text(".when").endswith(f"· {words}")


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
