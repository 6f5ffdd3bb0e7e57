"""Made-up runs for the tests of the page, and ways to look at it."""

from harness.binary import GIB, MIB
from harness.reports import frame, pool, process, report, site, usage

MAIN = frame("/project/train.py", 5, "main")
PHONE = dict(viewport=dict(width=375, height=700), has_touch=True)


def in_torch(file, line, function):
    return frame(f"/env/site-packages/torch/{file}", line, function)


LINEAR = in_torch("linear.py", 134, "linear")
CALL = in_torch("module.py", 1786, "_call_impl"), in_torch("module.py", 1775, "_wrapped_call_impl")


def training(**more):
    """Four intervals of 10 s. The peak of 4 GiB is in the third, and `nvml` has no sample in the second or third."""
    attention = site(3 * GIB, LINEAR, *CALL, frame("/project/model.py", 88, "attention"), MAIN)
    optimizer = site(GIB, frame("/project/optim.py", 41, "step"), MAIN, live=GIB)
    used = usage(attention | dict(category="activations"), optimizer | dict(category="optimizer"), pool(5 * GIB))
    used["layers"]["torch"] |= dict(peak_at_s=25.0, peak_step=2, peak_phase="backward")
    used["layers"]["nvml"] = used["layers"]["driver"] | dict(peak_bytes=7 * GIB, exact=False)
    layers = dict(torch=[GIB, 2 * GIB, 4 * GIB, GIB], driver=[5 * GIB] * 4, nvml=[6 * GIB, None, None, 7 * GIB])
    categories = dict(optimizer=[GIB] * 4, activations=[0, GIB, 3 * GIB, 0])
    steps = [dict(step=1, ended_s=20.0), dict(step=2, ended_s=30.0), dict(step=3, ended_s=40.0)]
    used["timeline"] = dict(start_s=0.0, interval_s=10.0, layers=layers, categories=categories, steps=steps)
    used["categories"] = [
        dict(layer="torch", name=name, at_peak_bytes=values[2], live_bytes=values[3], exact=True)
        for name, values in categories.items()
    ]
    used["modules"] = [
        {"path": f"blocks.{index}.{name}", "class": kind, "at_peak_bytes": dict(activations=size)}
        for index in range(2)
        for name, kind, size in [("attn", "Attention", GIB), ("mlp", "Linear", 512 * MIB)]
    ]
    return report(process(used | more, steps=3), simulated=True)


def boxes(page, selector=".flame button"):
    return sorted(page.locator(f"{selector} span").all_text_contents())


def rows(page, selector):
    """The words of each row that shows."""
    return [" ".join(row.split()) for row in page.locator(f"{selector} tbody tr:visible").all_inner_texts()]


def readout(page):
    return " ".join(page.inner_text(".readout").split())


def rectangles(page, selector):
    return page.locator(selector).evaluate_all("all => all.map((one) => one.getBoundingClientRect().toJSON())")
