import re

from harness import environments, package
from harness.binary import MIB
from harness.cache import ROOT


def peaks(usage, layer):
    return {region["name"]: region["layers"][layer]["peak_bytes"] for region in usage["regions"]}


def test_regions_and_stats_equal_pytorchs_own_counters(tracked):
    run = tracked("""
        import random, torch
        def make(size, device=0):
            return torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")
        def churn(seed):
            chance, held = random.Random(seed), []
            for _ in range(200):
                held.append(make(chance.randrange(1, 8 * MIB), chance.randrange(2)))
                if chance.random() < 0.5:
                    del held[chance.randrange(len(held))]

        idle = gpualloc.stats()
        earlier, measured, expected = [make(4), make(3 * MIB, 1)], [], []
        with gpualloc.region("all") as whole:
            for round in range(4):
                torch.cuda.empty_cache()
                for device in (0, 1):
                    torch.cuda.reset_peak_memory_stats(device)
                with gpualloc.region("round") as inner:
                    threads = [threading.Thread(target=churn, args=(round * 4 + n,)) for n in range(4 - round)]
                    [thread.start() for thread in threads], [thread.join() for thread in threads]
                measured.append([inner.peak_bytes(layer, d) for layer in ("torch", "driver") for d in (0, 1)])
                counters = torch.cuda.max_memory_allocated, torch.cuda.max_memory_reserved
                expected.append([counter(d) for counter in counters for d in (0, 1)])
        gpualloc.synchronize()
        now = gpualloc.stats()
        show(
            measured=measured, expected=expected, idle=[idle.pid == os.getpid(), idle.devices],
            whole=[whole.peak_bytes("torch", d) for d in ("cuda:0", torch.device("cuda", 1), None)],
            live=[now.device(d).layers["torch"].live_bytes for d in (0, 1)],
            allocated=[torch.cuda.memory_allocated(d) for d in (0, 1)],
            edges=[[p.start_bytes, p.end_bytes] for p in inner.peaks if p.layer == "torch"],
        )
    """)
    shown = run.printed
    assert shown["measured"] == shown["expected"]
    highest = [max(each[device] for each in shown["expected"]) for device in (0, 1)]
    assert shown["expected"][-1][0] < highest[0]
    assert shown["whole"] == [*highest, max(highest)]
    assert shown["live"] == shown["allocated"]
    assert shown["edges"] == [[held, held] for held in shown["allocated"]]
    assert shown["idle"] == [True, []]
    assert peaks(run.usage(1), "torch") == {"all": highest[1], "round": highest[1]}
    assert {region["name"]: region["count"] for region in run.usage()["regions"]} == {"all": 1, "round": 4}


def test_the_examples_regions_reach_the_summary_and_the_page(gpualloc):
    example = ROOT / "examples" / "regions.py"
    run = gpualloc.run(package.python(), example, flags=["--html", "page.html"], env=package.environment())
    *steps, own = map(int, re.findall(r"(\d+) bytes", run.stdout))
    found = peaks(run.usage(), "torch")
    assert max(steps) == own == found["step"] == max(found[part] for part in ("forward", "backward", "optimizer"))
    assert re.search(r"Peak by region(?s:.*)backward +entered 3 times", run.stderr)
    assert f'["step",3,{own}]' in (gpualloc.folder / "page.html").read_text()


def test_regions_overlap_in_any_order_and_end_on_any_thread(tracked):
    run = tracked("""
        first = gpualloc.region("first").__enter__()
        allocate(30 * MIB)()
        second = gpualloc.region("second \\udcff é").__enter__()
        allocate(10 * MIB)
        ender = threading.Thread(target=first.__exit__)
        ender.start(), ender.join()
        while_open = second.peak_bytes()
        allocate(40 * MIB)()
        second.__exit__()
        show(peaks=[first.peak_bytes(), while_open, second.peak_bytes(), second.peak_bytes(device=1)])
    """)
    assert run.printed["peaks"] == [30 * MIB, 10 * MIB, 50 * MIB, 0]
    assert peaks(run.usage(), "driver") == {"first": 30 * MIB, "second ? é": 50 * MIB}


def test_a_region_that_is_open_at_exit_is_reported(tracked):
    run = tracked("gpualloc.region('endless').__enter__(); allocate(6 * MIB)()")
    assert peaks(run.usage(), "driver") == {"endless": 6 * MIB}


def test_a_forked_child_has_regions_of_its_own(tracked):
    run = tracked("""
        with gpualloc.region("parent") as outer:
            if os.fork() == 0:
                with gpualloc.region("child") as inner:
                    allocate(8 * MIB)
                mine = gpualloc.stats().pid == os.getpid()
                show(child=inner.peak_bytes(), pid=mine, outer=error_of(outer.peak_bytes))
                sys.stdout.flush(), os._exit(0)
            os.wait()
        assert outer.peak_bytes() == 0
    """)
    assert (run.printed["child"], run.printed["pid"]) == (8 * MIB, True)
    assert "before a fork" in run.printed["outer"]


def test_misuse_is_refused_with_the_cause(tracked):
    shown = tracked("""
        unused = gpualloc.region("unused")
        with gpualloc.region("open") as region:
            show(
                layer=error_of(region.peak_bytes, "troch"), device=error_of(region.peak_bytes, "torch", "cpu"),
                twice=error_of(region.__enter__), unused=error_of(unused.peak_bytes), name=error_of(gpualloc.region, 1),
                flood=error_of(lambda: [gpualloc.region("deep").__enter__() for _ in range(5000)]),
            )
    """).printed
    causes = dict(layer="torch, jax", device="cuda:0", twice="already open", unused="never entered")
    for case, cause in dict(causes, name="needs a name", flood="too many are open").items():
        assert cause in shown[case]


def test_a_layer_that_cannot_be_seen_is_not_zero(tracked):
    run = tracked(
        """
        import torch
        with gpualloc.region("hidden") as region:
            torch.empty(MIB, device="cuda")
        show(error=error_of(region.peak_bytes, "torch"), driver=region.peak_bytes("driver"))
        """,
        env={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    )
    assert "no torch layer" in run.printed["error"] and run.printed["driver"] == 4 * MIB


def test_a_jax_region_has_jaxs_own_peak(tracked):
    run = tracked(
        """
        import jax, numpy
        gpualloc.synchronize()
        started = jax._src.xla_bridge.backends_are_initialized()
        with gpualloc.region("put") as region:
            array = jax.device_put(numpy.zeros(5 * MIB, "uint8"))
            gpualloc.synchronize()
            ready = array.is_ready()
            del array
        own = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
        show(started=started, ready=ready, peak=region.peak_bytes("jax", 0), own=own)
        """,
        python=environments.python("jax"),
    )
    shown = run.printed
    assert shown["peak"] == shown["own"] >= 5 * MIB
    assert shown["ready"] and not shown["started"]


def test_synchronize_reaches_each_used_device_and_opens_no_other(tracked):
    run = tracked("""
        gpualloc.synchronize()
        allocate(MIB, device=1)
        gpualloc.synchronize()
        # The driver refuses to synchronise during a capture, which shows that it was asked.
        driver, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(stream), 1) == driver.cuStreamBeginCapture_v2(stream, 0) == 0
        show(error=error_of(gpualloc.synchronize))
    """)
    assert "cuCtxSynchronize failed" in run.printed["error"]
    assert [usage["ordinal"] for usage in run.process["devices"]] == [1]


def test_an_untracked_process_is_told_how_to_start(untracked):
    shown = untracked("""
        gpualloc.synchronize()
        show(tracked=gpualloc.is_tracked(), stats=error_of(gpualloc.stats), region=error_of(gpualloc.region, "a"))
    """)
    assert not shown["tracked"]
    for error in (shown["stats"], shown["region"]):
        assert error.startswith("NotTrackedError") and "gpualloc run -- python" in error
