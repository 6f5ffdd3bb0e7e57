"""The page's tree of keepers, in a browser."""

from harness.binary import GIB, MIB
from harness.reports import process, report, torch_usage


def kept(path, size):
    keeper = dict(path=path, function=None, package=None, kind="variable", live_bytes=size, live_blocks=1, cycle=None)
    evidence = dict(earlier_step_bytes=0, unused_gradient_bytes=0, unviewed_bytes=0, copy=None)
    sites = [dict(site=0, live_bytes=size, live_blocks=1, in_eval=False, run_backward=False)]
    return dict(keeper=keeper, is_model=False, is_optimizer=False, sites=sites, **evidence)


def searched(*found):
    search = dict(layer="torch", occasion="round", at_s=1.0, took_s=0.001, steps=1, objects=9, cut_short=False)
    search |= dict(has_optimizer=False, has_trainable_input=False, found=list(found))
    keepers = [one["keeper"] for one in found]
    size = sum(keeper["live_bytes"] for keeper in keepers)
    return report(process(torch_usage(size, searches=[search], keepers=keepers)))


def shown(page):
    return page.locator(".keepers code:visible").all_inner_texts()


def test_paths_that_start_alike_share_a_branch_that_opens(page_of):
    page = page_of(searched(kept("model", 4 * GIB), kept("log.losses", 200 * MIB), kept("log.images", 100 * MIB)))
    assert shown(page) == ["model", "log"]
    page.locator(".keepers summary", has_text="300 MiB").click()
    assert shown(page) == ["model", "log", "log.losses", "log.images"]


def test_a_path_stays_text(page_of):
    path = "held<img src=x onerror=alert(1)></script>"
    page = page_of(searched(kept(path, GIB)))
    assert shown(page) == [path] and page.locator(".keepers img").count() == 0
