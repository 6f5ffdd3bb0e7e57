import contextlib
import json

import pytest
from harness import browser, reports


@pytest.fixture
def show(gpualloc):
    """`gpualloc report` on made-up reports."""
    return lambda *made_up, flags=(), **options: gpualloc(
        "report", *reports.save(gpualloc.folder, *made_up), *flags, **options
    )


@pytest.fixture
def merged(show):
    return lambda *made_up: json.loads(show(*made_up, flags=["--json"]).stdout)


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as started:
        yield started


@pytest.fixture
def open_page(chromium):
    with contextlib.ExitStack() as pages:
        yield lambda path, **options: pages.enter_context(browser.opened(chromium, path, **options))


@pytest.fixture
def page_of(gpualloc, show, open_page):
    def page_of(made_up, **options):
        show(made_up, flags=["--html", "page.html"])
        return open_page(gpualloc.folder / "page.html", **options)

    return page_of
