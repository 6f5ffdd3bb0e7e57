"""The page's flame graph and the table beneath it, in a browser."""

import pytest
from harness.binary import GIB, MIB
from harness.reports import frame, process, report, site, usage
from pages import CALL, LINEAR, MAIN, PHONE, boxes, in_torch, rectangles, rows, training


def box(page, name):
    return page.locator(".flame button", has_text=name)


def part_of_width(page, name):
    return pytest.approx(box(page, name).bounding_box()["width"] / page.locator(".flame").bounding_box()["width"], 0.01)


def one_line_holds_most():
    dropout = in_torch("functional.py", 7, "dropout")
    own = frame("/project/net/noise.py", 3, "my_dropout")
    return report(process(usage(site(2 * GIB, dropout, MAIN), site(5 * GIB, LINEAR, MAIN), site(64 * MIB, own, MAIN))))


def test_it_zooms_and_switches(page_of):
    page = page_of(training())
    assert part_of_width(page, "step optim.py:41") == 0.25
    box(page, "step optim.py:41").click()
    assert part_of_width(page, "step optim.py:41") == 1
    assert boxes(page) == ["all", "main train.py:5", "step optim.py:41"]

    box(page, "all").click()
    page.get_by_label("Only my code").check()
    assert boxes(page) == ["all", "attention model.py:88", "main train.py:5", "step optim.py:41"]
    page.get_by_role("button", name="At the end").click()
    assert boxes(page) == ["all", "main train.py:5", "step optim.py:41"]


def test_wrappers_are_folded_unless_they_are_the_users_or_are_searched_for(page_of):
    page = page_of(report(process(usage(site(GIB, LINEAR, *CALL, frame("/project/a.py", 1, "wrapper"))))))
    folded = ["all", "linear linear.py:134", "wrapper a.py:1"]
    assert boxes(page) == folded
    page.get_by_label("Search").fill("_WRAPPED")
    assert boxes(page, ".flame .found") == ["_wrapped_call_impl module.py:1775"]
    page.get_by_label("Search").fill("")
    page.get_by_label("Fold wrappers").uncheck()
    assert len(boxes(page)) == len(folded) + len(CALL)


def test_by_module_folds_repeated_layers_and_adds_up_to_the_peak(page_of):
    page = page_of(training())
    page.get_by_role("button", name="By module").click()
    for name, part in ("blocks.*", 0.75), ("attn Attention", 0.5), ("mlp Linear", 0.25), ("optimizer", 0.25):
        assert part_of_width(page, name) == part
    assert "1.00 GiB in no module" in rows(page, "#sites")
    page.get_by_label("Search").fill("blocks.*.attn")
    assert rows(page, "#sites") == ["2.00 GiB blocks.*.attn Attention", "2.00 GiB activations"]


def test_the_table_holds_what_a_search_tallies(page_of):
    page = page_of(one_line_holds_most())
    inside = ["5.00 GiB torch/linear.py:134 linear", "2.00 GiB torch/functional.py:7 dropout"]
    assert rows(page, "#sites")[:3] == ["7.00 GiB train.py:5 main 2", *inside]
    page.get_by_label("Search").fill("dropout")
    assert page.inner_text("#found").startswith("2.06 GiB")
    assert rows(page, "#sites") == ["2.00 GiB train.py:5 main", inside[1], "64.0 MiB noise.py:3 my_dropout"]
    page.get_by_label("Search").fill("project/net/")
    assert rows(page, "#sites") == ["64.0 MiB noise.py:3 my_dropout"]


def test_the_table_and_the_tally_follow_the_zoom(page_of):
    page = page_of(one_line_holds_most())
    page.get_by_role("button", name="my_dropout").click()
    assert rows(page, "#sites") == ["64.0 MiB noise.py:3 my_dropout"]
    page.get_by_label("Search").fill("dropout")
    assert page.inner_text(".caption") == "64.0 MiB (100%) matches within my_dropout noise.py:3"
    page.get_by_label("Search").fill("linear")
    assert page.inner_text("#found").startswith("0 B") and rows(page, "#sites") == []
    box(page, "all").click()
    assert page.inner_text("#found").startswith("5.00 GiB")


def test_a_place_is_found_however_it_was_written(page_of):
    line_12, line_120 = (in_torch("nn/modules/x.py", line, "forward") for line in (12, 120))
    own = frame("/project/net (1)/a.py", 7, "run") | dict(text="y = x[0] * 2")
    page = page_of(report(process(usage(site(GIB, line_12, own), site(2 * GIB, line_120, MAIN)))))
    assert "1.00 GiB torch/…/x.py:12 forward" in rows(page, "#sites")
    in_torch_py = "torch/…/x.py:12", "torch/…/x.py:12  forward", "torch/nn/modules/x.py:12", "x.py:12"
    for pasted in *in_torch_py, "/project/net (1)/a.py:7", "a.py:7\trun: y = x[0] * 2":
        page.get_by_label("Search").fill(pasted)
        assert page.inner_text("#found").startswith("1.00 GiB"), pasted


def test_by_module_shows_that_it_is_of_the_peak(page_of):
    page = page_of(training())
    pressed = page.get_by_role("group", name="Moment").locator("[aria-pressed=true]")
    page.get_by_role("button", name="At the end").click()
    page.get_by_role("button", name="By module").click()
    assert pressed.all_inner_texts() == ["At the peak"] and "only at the peak" in page.inner_text("#flame")
    assert page.get_by_role("button", name="At the end").is_disabled()
    page.get_by_role("button", name="By line").click()
    assert pressed.all_inner_texts() == ["At the end"]


def test_a_deep_match_is_scrolled_into_view(page_of):
    depths = [frame("/project/deep.py", line, "down") for line in range(80)]
    page = page_of(report(process(usage(site(GIB, LINEAR, *depths)))))
    page.get_by_label("Search").fill("linear")
    (match,), (view,) = rectangles(page, ".flame .found"), rectangles(page, ".scroll.tall")
    assert view["top"] <= match["top"] and match["bottom"] <= view["bottom"] + 1


def test_a_zoom_outlasts_every_toggle(page_of):
    page = page_of(training())
    box(page, "attention").click()
    toggles = [page.get_by_label(words) for words in ("Only my code", "Fold wrappers")]
    for there_and_back in ("At the end", "At the peak"), ("By module", "By line"), ("driver", "torch"):
        toggles += [page.locator("#flame").get_by_role("button", name=name, exact=True) for name in there_and_back]
    for toggle in toggles:
        toggle.click()
    assert part_of_width(page, "attention") == 1


def test_tab_visits_the_largest_first_and_enter_keeps_the_focus(page_of):
    page = page_of(training())
    box(page, "all").focus()
    visited = []
    for _ in range(4):
        page.keyboard.press("Tab")
        visited.append(page.inner_text(":focus span").split()[0])
    assert visited == ["main", "attention", "linear", "step"]
    page.keyboard.press("Enter")
    assert part_of_width(page, "step") == 1 and page.inner_text(":focus span") == "step optim.py:41"


def test_a_narrow_screen_keeps_names_functions_and_line_numbers(page_of):
    long = frame(f"/project/{'long_' * 5}nam.py", 123456, "helper")
    page = page_of(report(process(usage(site(3 * GIB, LINEAR, MAIN), site(GIB, long)))), **PHONE)
    small = box(page, "helper")
    assert small.locator("span").bounding_box()["width"] > 0.9 * small.bounding_box()["width"]
    details = rectangles(page, "#sites td.detail")
    assert len(details) == 3 and all(one["width"] > 150 and one["right"] <= 375 for one in details)
    lines_of_number = """(cell) => {
        const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), range = document.createRange();
        const last = texts.lastChild();
        range.setStart(last, last.data.lastIndexOf(":") - 1);
        range.setEnd(last, last.length);
        return range.getClientRects().length;
    }"""
    for width in 300, 320, 340, 375:
        page.set_viewport_size(dict(width=width, height=700))
        assert [cell.evaluate(lines_of_number) for cell in page.locator("#sites td.place").all()] == [1, 1, 1]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_smallest_of_very_many_sites_stay_counted(page_of):
    small = [site(MIB, frame("/project/many.py", line, "f"), MAIN) for line in range(32 * 1024)]
    page = page_of(report(process(usage(*small, site(8 * GIB, frame("/project/big.py", 1, "g"), MAIN)))))
    assert "40.0 GiB" in page.locator(".flame button", has_text="main").inner_text()
    assert "g big.py:1" in boxes(page) and "counted in their callers" in page.inner_text(".status")
