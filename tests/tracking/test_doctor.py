"""gpualloc doctor."""

import ctypes.util
import json

from harness.binary import MACHINE
from harness.tracking import build


def doctor(gpualloc, machine=MACHINE, **options):
    return json.loads(gpualloc("doctor", "--json", "--simulate", machine, **options).stdout)


def test_every_kind_and_route_is_counted_as_asked_and_agrees_with_the_card(gpualloc):
    diagnosis = doctor(gpualloc)
    assert diagnosis["ok"] and diagnosis["simulated"] and len(diagnosis["devices"]) == 2
    assert {check["layer"] for check in diagnosis["checks"]} == {"driver", "managed", "pinned", "graph"}
    for check in diagnosis["checks"]:
        on_card = check["asked_bytes"] if check["layer"] in ("driver", "graph") else 0
        figures = [check[name] for name in ["counted_bytes", "cuda_bytes", "nvml_bytes", "verdict", "note"]]
        assert figures == [check["asked_bytes"], on_card, on_card, "ok", None], check
    assert list((gpualloc.folder / "state").glob("job-*")) == []


def test_the_verdict_says_that_the_machine_is_simulated(gpualloc):
    assert (
        "tracking works on the simulated machine" in gpualloc("doctor", "--simulate", "16GiB").stdout.splitlines()[-1]
    )


def test_it_fails_where_lookups_get_past_the_tracker(gpualloc):
    env = {"LD_PRELOAD": str(build("bypass", "-O2", shared=True, driver=False))}
    done = gpualloc("doctor", "--simulate", MACHINE, env=env, status=125)
    assert "checks failed" in done.stdout
    verdicts = {tuple(line.split()[:2]): line.split()[-1] for line in done.stdout.splitlines() if "MiB" in line}
    assert (verdicts["plain", "dlsym"], verdicts["plain", "link"]) == ("FAILED", "ok")


def test_what_does_not_fit_is_skipped(gpualloc):
    verdicts = {check["memory"]: check["verdict"] for check in doctor(gpualloc, "64MiB")["checks"]}
    assert (verdicts["plain"], verdicts["pinned"]) == ("skipped", "ok")


def test_with_no_gpu_it_says_what_is_missing(gpualloc):
    done = gpualloc("doctor", env={"CUDA_VISIBLE_DEVICES": ""}, status=125)
    (line,) = done.stderr.splitlines()
    assert done.stdout == "" and ("finds no GPU" if ctypes.util.find_library("cuda") else "no NVIDIA driver") in line
