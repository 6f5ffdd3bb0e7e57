"""Opens a page in headless Chromium, with no network, and fails on anything that goes wrong in it."""

import contextlib

from playwright.sync_api import sync_playwright

from harness import system


@contextlib.contextmanager
def chromium():
    path = system.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@contextlib.contextmanager
def opened(browser, path, **options):
    faults = []
    page = browser.new_page(offline=True, **{"viewport": dict(width=1200, height=900), **options})
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
    page.on("request", lambda request: faults.append(request.url) if request.url != path.as_uri() else None)
    page.goto(path.as_uri())
    yield page
    page.close()
    assert faults == []
