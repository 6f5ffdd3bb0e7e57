"""`devices`, `watch` and `pick`."""

import json

import pytest
from harness.binary import GIB, MACHINE


def test_devices_are_those_of_the_command(gpualloc, untracked):
    shown = untracked(f"show(gpus=[vars(gpu) for gpu in gpualloc.devices(simulate='{MACHINE}')])")
    expected = json.loads(gpualloc("devices", "--json", "--simulate", MACHINE).stdout)["devices"]
    assert shown["gpus"] == [{"mig_instance": None, **device, "simulated": True} for device in expected]


def test_pick_avoids_a_full_gpu_and_gives_nothing_when_none_fits(tracked):
    shown = tracked("""
        allocate(10 << 30, device=0)
        ordinals = lambda **choice: [gpu.ordinal for gpu in gpualloc.pick(**choice)]
        show(
            picks=[
                ordinals(), ordinals(gpus=2), ordinals(need="8 gb"), ordinals(need=8 << 30, strategy="random"),
                ordinals(need="75%", wait=True), ordinals(max_used="1GiB"),
                ordinals(gpus=2, need="8GiB"), ordinals(gpus=3), ordinals(gpus=2, need="8GiB", wait=0.05),
            ],
            free=gpualloc.pick()[0].free_bytes, mine=gpualloc.devices()[0].processes[0].pid == os.getpid(),
            errors=[error_of(gpualloc.pick, need="8000"), error_of(gpualloc.pick, strategy="best")],
        )
    """).printed
    assert shown["picks"] == [[1], [1, 0], [1], [1], [1], [1], [], [], []]
    assert shown["free"] > 15 * GIB and shown["mine"]
    assert shown["errors"][0].startswith("ValueError") and "8000MiB" in shown["errors"][0]
    assert "greedy" in shown["errors"][1]


@pytest.mark.parametrize("later", ["1,0", "0,1", ""])
def test_a_picked_ordinal_is_the_one_that_this_process_uses(tracked, later):
    run = tracked(
        f"""
        allocate(10 << 30, device=1)
        os.environ["CUDA_VISIBLE_DEVICES"] = "{later}"
        (gpu,) = gpualloc.pick()
        allocate(MIB, gpu.ordinal)
        show(ordinal=gpu.ordinal, index=gpu.index, uuid=gpu.uuid)
        """,
        env={"CUDA_VISIBLE_DEVICES": "1,0"},
    )
    assert run.printed == {"ordinal": 0, "index": 1, "uuid": run.usage(0)["uuid"]}


def test_pick_does_not_start_cuda(tracked):
    run = tracked("""
        os.environ["CUDA_VISIBLE_DEVICES"] = chosen = gpualloc.pick(gpus=2)[1].uuid
        allocate(MIB)
        show(uuid=chosen)
    """)
    assert run.usage(0)["uuid"] == run.printed["uuid"]


def test_watch_follows_the_machine_until_it_is_stopped(tracked):
    shown = tracked("""
        import queue
        readings = queue.Queue()
        watch = gpualloc.watch(callback=readings.put, interval=0.01)
        first = readings.get(timeout=60)
        free = allocate(2 << 30)
        while readings.get(timeout=60)[0].used_bytes < 2 << 30: pass
        free()
        while (last := readings.get(timeout=60)[0]).used_bytes >= 2 << 30: pass
        watch.stop(), watch.stop()
        threads = threading.active_count()
        show(first=first[0].used_bytes, peak=last.peak_used_bytes, threads=threads, child=error_of(os.wait))
    """).printed
    assert shown["first"] < GIB and shown["peak"] >= 2 * GIB
    assert shown["threads"] == 1 and shown["child"].startswith("ChildProcessError")


def test_a_watch_ends_with_a_failing_callback_and_never_holds_up_exit(tracked):
    run = tracked("""
        failed = threading.Event()
        threading.excepthook = lambda caught: (print(caught.exc_value), failed.set())
        gpualloc.watch(lambda gpus: 1 / 0)
        assert failed.wait(60)
        show(child=error_of(os.wait), interval=error_of(gpualloc.watch, print, 0))
        gpualloc.watch(len, interval=3600)
    """)
    assert "division by zero" in run.stdout and run.printed["child"].startswith("ChildProcessError")
    assert run.printed["interval"].startswith("ValueError")


def test_a_missing_command_is_named(untracked):
    assert "GPUALLOC_BIN" in untracked("show(error=error_of(gpualloc.devices))", GPUALLOC_BIN="", PATH="")["error"]
