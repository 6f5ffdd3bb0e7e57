"""The page on narrow screens and on paper."""

import subprocess

import pytest
from harness import firefox, system
from harness.binary import GIB
from harness.reports import counter, failure, frame, report, site
from pages import MAIN, rectangles, training


def crowded():
    """Sixteen ranks on two hosts, with long names in every table and the peak at the chart's right edge."""
    package = frame("/env/site-packages/transformers/models/x/modeling_qwen2_5_vl_moe_text.py", 1234, "forward")
    own = MAIN | dict(text="loss = model(input_ids=batch['input_ids'], labels=batch['labels']).loss")
    sites = [site(3 * GIB, package, own), *(site(GIB // 30, frame("/project/many.py", n, "f")) for n in range(1, 31))]
    threads = [dict(tid=123456, name="pt_autograd_0", layers={"torch": counter(GIB)})]
    regions = [dict(name="validation/generate_samples", count=2000, layers={"torch": dict(peak_bytes=3 * GIB)})]
    ranks = []
    for rank in range(16):
        more = dict(sites=sites, threads=threads, regions=regions, failures=[failure(90 * GIB, GIB, cause="size")])
        (one,) = training(**more)["processes"]
        one["devices"][0]["layers"]["torch"]["peak_at_s"] = 39.0
        ranks.append(one | dict(rank=rank, pid=rank, id=str(rank), host=f"gpu-node-{rank // 8}.cluster.example"))
    return report(*ranks)


def test_no_table_is_cut_and_code_can_be_read_at_any_width(page_of):
    page = page_of(crowded())
    page.click("#survived summary")
    cut = "all => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.innerText)"
    for width in 320, 375, 480, 600, 641, 720, 800, 900, 1024, 1400:
        page.set_viewport_size(dict(width=width, height=700))
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.locator("html, .scroll").evaluate_all(cut) == [], width
        assert min(one["width"] for one in rectangles(page, "#sites td.detail:visible")) > 200, width
        assert page.locator("#categories td.extra").first.is_visible(), width


def assert_is_whole_and_in_colour(pdf, colour):
    def poppler(program, *arguments):
        return subprocess.run([system.program(program), *arguments], input=pdf, capture_output=True, check=True).stdout

    text = " ".join(poppler("pdftotext", "-layout", "-", "-").decode().split())
    for words in "peak 4.00 GiB at 39s", "rank 15", "many.py:30", "The card at that moment", "generate_samples":
        assert words in text
    assert "Light / dark" not in text and "Drag to zoom" not in text
    assert bytes(colour) * 50 in poppler("pdftoppm", "-r", "50", "-")


# A bar of this colour is a background, which a browser leaves out unless the page asks for it.
LIGHT_COLOUR_OF_TORCH = 0x25, 0x63, 0xD9


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_pdf_from_chromium_has_everything_and_the_page_is_then_as_before(page_of, theme):
    page = page_of(crowded(), color_scheme=theme, viewport=dict(width=1600, height=900))
    before = rectangles(page, ".u-over, #survived")
    assert_is_whole_and_in_colour(page.pdf(format="A4"), LIGHT_COLOUR_OF_TORCH)
    assert rectangles(page, ".u-over, #survived") == before


def test_a_pdf_from_firefox_has_everything(gpualloc, show):
    show(crowded(), flags=["--html", "page.html"])
    with firefox.opened(gpualloc.folder / "page.html", gpualloc.folder / "firefox") as page:
        assert_is_whole_and_in_colour(page.pdf(), LIGHT_COLOUR_OF_TORCH)
