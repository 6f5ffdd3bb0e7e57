"""What the memory is and whose line it is, as the summary, `report --by` and `diff` say it."""

import json
import re
import shutil

import pytest
from harness import environments, programs
from harness.binary import GIB, MACHINE, MIB
from harness.reports import counter, frame, pool, process, report, save, site, torch_usage, usage

TRAIN = frame("/project/train.py", 41, "<module>") | dict(text="trainer.train()")
LOGITS = dict(bytes=GIB, shape=[8, 2048, 16384], dtype="float32")


def inside(name, line=3):
    return frame(f"/env/site-packages/llm/{name}.py", line, name)


def training(activations=12, exact=True, step=2, **more):
    """Four layers. Sizes are GiB."""
    sizes = dict(activations=activations, parameters=4, temporaries=2)
    sites = [site(size * GIB, inside(name), TRAIN) | dict(category=name) for name, size in sizes.items()]
    sites[2] |= dict(largest=LOGITS, module="head")
    used = usage(*sites, pool((sum(sizes.values()) + 1) * GIB))
    used["layers"]["torch"] |= dict(peak_step=step, peak_phase="backward")
    row = dict(layer="torch", live_bytes=0, exact=exact)
    used["categories"] = [row | dict(name=name, at_peak_bytes=size * GIB) for name, size in sizes.items()]
    own = dict(activations=activations * GIB // 4, parameters=GIB // 2)
    used["modules"] = [{"path": f"layers.{n}.mlp", "class": "MLP", "at_peak_bytes": own} for n in range(4)]
    used["modules"].append({"path": "head", "class": "Linear", "at_peak_bytes": dict(temporaries=2 * GIB)})
    terms = dict(in_use_bytes=sum(sizes.values()) * GIB, cached_bytes=GIB, other_libraries_bytes=0)
    used["breakdowns"] = [terms | dict(layer="torch", unattributed_bytes=600 * MIB)]
    return report(process(used | more, steps=400))


def lines(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def section(done, title):
    shown = [*lines(done), ""]
    start = next(index for index, line in enumerate(shown) if line.startswith(title))
    return shown[start : shown.index("", start)]


def test_the_summary_says_what_the_peak_was_made_of_and_when_it_came(show):
    done = show(training())
    assert lines(done)[0].endswith("after 3.0s, 400 steps")
    assert section(done, "At the peak") == [
        "At the peak, in the backward pass of step 2",
        "12.0 GiB activations in layers.*.mlp (MLP)",
        "4.00 GiB parameters 2.00 GiB in layers.*.mlp (MLP)",
        "2.00 GiB temporaries 2 × float32[8, 2048, 16384] in head",
        "1.00 GiB cached + 600 MiB context etc.",
    ]
    assert "18.0 GiB train.py:41 trainer.train()" in lines(done)
    assert "in the backward pass after step 400" in show(training(step=401)).stdout


def test_guessed_categories_are_marked(show):
    title, first, *_ = section(show(training(exact=False)), "At the peak")
    assert "categories are not" in title and first.startswith("~12.0 GiB")


def test_rows_beneath_any_large_line_add_up(show):
    other = frame("/project/eval.py", 7, "test")
    sites = [site(size * GIB, inside("part", size), TRAIN) for size in (1, 2, 3, 4, 5, 6)]
    sites += [site(3 * GIB, inside("beam"), other), site(GIB, other)]
    assert section(show(report(process(usage(*sites)))), "Held at the peak")[1:] == [
        "21.0 GiB train.py:41 trainer.train()",
        *(f"{size}.00 GiB └ llm/part.py:{size} part" for size in (6, 5, 4, 3)),
        "3.00 GiB └ the rest",
        "4.00 GiB eval.py:7 test",
        "3.00 GiB └ llm/beam.py:3 beam",
        "1.00 GiB └ the rest",
    ]


def test_source_text_stays_text(show):
    hostile = site(GIB, TRAIN | dict(text="x = '\x1b[2J'"))
    assert "x = '\\u{1b}[2J'" in show(report(process(usage(hostile)))).stdout


def test_one_breakdown_is_listed_in_full_or_cut_to_the_largest(show):
    def listed(*flags):
        return section(show(training(), flags=flags), "GPU 0: torch peaked at 18.0 GiB, in the backward")[1:]

    assert listed("--by", "Category", "--top", "1")[1:] == [
        "12.0 GiB 66.7% 0 B activations in layers.*.mlp (MLP)",
        "6.00 GiB 33.3% 0 B 2 more",
    ]
    assert listed("--by", "modules")[1:] == [
        "16.0 GiB all modules 12.0 GiB 2.00 GiB 2.00 GiB",
        "14.0 GiB layers.*.mlp MLP 12.0 GiB 2.00 GiB -",
        "2.00 GiB head Linear - - 2.00 GiB",
        "2.00 GiB in no module",
    ]
    assert listed("--top", "1")[1:] == ["12.0 GiB └ llm/activations.py:3 activations", "6.00 GiB └ the rest"]
    threads = [dict(tid=tid, name="worker", layers={"torch": counter(tid * MIB)}) for tid in (10, 20)]
    assert "20.0 MiB 0 B 20 worker" in lines(show(training(threads=threads), flags=["--by", "thread"]))


def test_a_breakdown_that_cannot_be_given_says_why(show):
    plain = report(process(torch_usage(GIB)))
    assert "--no-categories" in show(plain, flags=["--by", "module"]).stdout
    assert "category, module, line, thread" in show(plain, flags=["--by", "layer"], status=2).stderr


@pytest.mark.parametrize(
    "name, stack, shown",
    [
        ("pt_autograd_0", [frame("<backward pass>", None, "MmBackward0"), TRAIN], False),
        ("loader", [inside("load"), frame("/usr/lib/python3.12/threading.py", 9, "_bootstrap")], False),
        ("own", [frame("/project/a.py", 1, "work"), frame("/usr/lib/python3.12/threading.py", 9, "_bootstrap")], True),
    ],
)
def test_threads_are_listed_only_if_they_are_the_programs_own(show, name, stack, shown):
    threads = [dict(tid=tid, name=one, layers={"torch": counter(GIB)}) for tid, one in enumerate(["python", name])]
    used = usage(site(GIB, TRAIN), site(GIB, *stack), threads=threads)
    assert ("Peak by thread" in show(report(process(used))).stdout) == shown


def test_a_diff_has_categories_modules_and_the_places_beneath_a_line(gpualloc):
    done = gpualloc("diff", *save(gpualloc.folder, training(12), training(16)))
    assert section(done, "By category")[1:] == ["+4.00 GiB activations 12.0 GiB → 16.0 GiB"]
    assert section(done, "By module")[1:] == ["+4.00 GiB layers.*.mlp 14.0 GiB → 18.0 GiB"]
    assert section(done, "By site")[1:] == [
        "+4.00 GiB train.py:41 trainer.train() 18.0 GiB → 22.0 GiB",
        "+4.00 GiB └ llm/activations.py:3 activations 12.0 GiB → 16.0 GiB",
    ]
    unrecorded = gpualloc("diff", *save(gpualloc.folder, training(categories=[], modules=[]), training()))
    assert unrecorded.stdout.endswith("Nothing changed.\n")


def test_a_diff_keeps_files_of_one_name_apart_in_any_checkout(gpualloc):
    def run(folder, **sizes):
        sites = [site(size * GIB, frame(f"{folder}/{name}/model.py", 3, "build")) for name, size in sizes.items()]
        return report(process(usage(*sites)))

    def changes(old, new):
        (part,) = json.loads(gpualloc("diff", *save(gpualloc.folder, old, new), "--json").stdout)["parts"]
        return {one["source"]: one["at_peak_bytes"]["change"] // GIB for one in part["sites"]}

    assert changes(run("/a", enc=1, dec=2), run("/b/c", enc=2, dec=1)) == {"enc/model.py": 1, "dec/model.py": -1}
    assert changes(run("/a", enc=1), run("/b", enc=1, dec=2)) == {"dec/model.py": 2}


def test_a_real_run_shows_its_categories_and_lines_in_stats_metrics_and_the_summary(gpualloc):
    build = "import torch\ndef build():\n    return torch.nn.Linear(1024, 1024, bias=False, device='cuda')  # {}\n"
    block = "import torch\ndef {}():\n    return torch.empty({} << 20, dtype=torch.uint8, device='cuda')\n"
    files = {f"{name}/model.py": build.format(name) for name in ("enc", "dec")}
    files |= {"edited.py": block.format("hold", 20), "site-packages/loader/__init__.py": block.format("load", 40)}
    for name, text in files.items():
        (gpualloc.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (gpualloc.folder / name).write_text(text)
    script = shutil.copy(programs.path("outputs/two_models.py"), gpualloc.folder)
    env = {"PYTHONPATH": str(gpualloc.folder / "site-packages")}
    job = gpualloc.start_run(environments.python("torch"), script, env=env)
    parameter_bytes = json.loads(job.stdout.readline())

    metrics = gpualloc("metrics", "--simulate", MACHINE).stdout
    held = dict(re.findall(r'^gpualloc_process_category_bytes{.*,category="(\w+)"} (\d+)$', metrics, re.MULTILINE))
    assert int(held["parameters"]) == int(held["gradients"]) == parameter_bytes == 8 * MIB
    assert any(line.startswith("8.00 MiB parameters 8.00 MiB now") for line in lines(gpualloc("stats", job.pid)))

    summary = job.communicate("\n", timeout=300)[1]
    assert ", 2 steps" in summary and "At the peak, in the " in summary and "Peak by thread" not in summary
    shown = lines(gpualloc("report", gpualloc.report_path, "--by", "line"))
    assert "40.0 MiB loader/__init__.py:3 load" in shown and "20.0 MiB edited.py:3 hold" in shown
    for name in "enc", "dec":
        assert any(re.fullmatch(rf"4.00 MiB {name}/model.py:3 build: return torch.*# {name}", line) for line in shown)
