import re
import xml.etree.ElementTree as ElementTree

import pytest
from harness import package

PYTEST = ["-m", "pytest", "-p", "gpualloc.pytest_plugin", "--strict-markers", "--junit-xml=results.xml", "program.py"]


def failures(gpualloc):
    """For each test, its failure's text, or None."""
    cases = ElementTree.parse(gpualloc.folder / "results.xml").iter("testcase")
    return {case.get("name"): next((problem.text for problem in case), None) for case in cases}


@pytest.fixture
def run_pytest(gpualloc, script):
    def run(source, *options, status=1, **env):
        script(source)
        return gpualloc.run(package.python(), *PYTEST, *options, env=package.environment(**env), status=status)

    return run


def test_budgets_judge_each_test_by_its_own_peak(gpualloc, run_pytest):
    run = run_pytest("""
        import pytest, subprocess, torch, unittest
        budget = pytest.mark.gpu_budget
        def make(mebibytes, device=0):
            return torch.empty(mebibytes * MIB, dtype=torch.uint8, device=f"cuda:{device}")

        @budget("1GiB", layer="torch")
        def test_layer_unused(): pass

        @budget("99MiB", layer="torch")
        def test_over():
            make(100, device=1)
            assert torch.cuda.max_memory_allocated(1) == 100 * MIB

        @budget("20 mb", layer="torch")
        def test_equal_after_a_larger_test(): make(20)

        @budget("50MiB")
        def test_an_earlier_cache_does_not_count(): pass

        @budget("50MiB")
        def test_what_is_served_from_that_cache_counts(): make(60, device=1)

        @pytest.fixture
        def weights(): return make(12)

        @budget("torch=15M")
        def test_fixtures_count(weights): make(4)

        @budget("1B", layer="torch")
        class TestNearest:
            @budget(size=30 * MIB, layer="torch")
            def test_nearest_wins(self): make(30)

        class Case(unittest.TestCase):
            @budget("1B", layer="torch")
            def test_unittest(self): make(1)

        @budget("1B", layer="torch")
        def test_own_failure(): assert make(1) is None, "its own"

        @budget("8000")
        def test_no_unit(): pass

        @budget("1G", layer="troch")
        def test_wrong_layer(): pass

        @budget()
        def test_no_size(): pass

        @budget("1GiB")
        def test_child():
            prelude = open(__file__).read().split("import pytest")[0]
            subprocess.run([sys.executable, "-c", prelude + "allocate(2 << 30)"], check=True)

        @budget("1GiB")
        def test_changed_environment(monkeypatch):
            monkeypatch.setenv("GPUALLOC_DIR", "/nowhere")
            monkeypatch.chdir("/")
    """)
    found = failures(gpualloc)
    expected = {
        "test_layer_unused": "cannot be checked: this process has not used the torch layer",
        "test_over": "peaked at 100 MiB on cuda:1, 1.00 MiB over",
        "test_what_is_served_from_that_cache_counts": '60.0 MiB on cuda:1, .* earlier tests left; .* layer="torch"',
        "test_fixtures_count": "peaked at 16.0 MiB",
        "test_unittest": "is broken",
        "test_own_failure": "its own",
        "test_no_unit": "8000MiB",
        "test_wrong_layer": "use one of torch",
        "test_no_size": "cannot be read",
        "test_child": "cannot be checked: the test used the GPU in another process",
    }
    assert {name for name, text in found.items() if text} == set(expected) and len(found) == len(expected) + 4
    for name, pattern in expected.items():
        assert re.search(pattern, found[name]), name
    assert re.search(
        r"GPU memory peaks =+\n +torch +driver .*test\n +100 MiB +100 MiB .*program.py::test_over\n", run.stdout
    )
    assert "program.py::test_over" in [
        region["name"] for region in run.report["processes"][0]["devices"][-1]["regions"]
    ]


def test_a_leak_is_charged_to_the_test_that_left_it(gpualloc, run_pytest):
    run = run_pytest("""
        import pytest, torch
        budget, kept = pytest.mark.gpu_budget, []
        def make(mebibytes): return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")
        imported = make(2)

        def test_leaks(): kept.append(make(500))

        @budget("22MiB", layer="torch")
        @budget("100MiB")
        def test_innocent(): make(20)

        def test_fails_holding():
            local = make(300)
            assert local is None

        @budget("22MiB", layer="torch")
        def test_innocent_after_a_failure(): make(20)

        def test_leaves_a_cycle():
            cycle = [make(200)]
            cycle.append(cycle)

        @pytest.fixture
        def batch(): return make(10)

        class TestModel:
            @pytest.fixture(scope="class")
            @staticmethod
            def weights(): return make(40)

            def test_first(self, weights, batch): torch.empty(8, 8, device="cuda") @ torch.empty(8, 8, device="cuda")

            @budget("41MiB", layer="torch")
            def test_a_shared_fixture_counts(self, weights): pass

        def test_leaks_less(): kept.append(make(12))
    """)
    found = {name: text for name, text in failures(gpualloc).items() if text}
    assert set(found) == {"test_fails_holding", "test_a_shared_fixture_counts"}
    assert "not counting 500 MiB that earlier tests left" in found["test_a_shared_fixture_counts"]
    added, left = run.stdout.split("GPU memory peaks")[1].split("GPU memory left behind")
    assert re.findall(r"(\d+) MiB  program.py::(\w+)", added)[:2] == [
        ("500", "test_leaks"),
        ("300", "test_fails_holding"),
    ]
    rows = re.findall(r"([\d.]+ \w+)  torch on cuda:0  program.py::(\w+)", left)
    assert rows == [("500 MiB", "test_leaks"), ("12.0 MiB", "test_leaks_less")]


def test_a_budget_fails_in_an_untracked_process_and_other_tests_are_left_alone(gpualloc, script):
    script("""
        import pytest
        @pytest.mark.gpu_budget("1GiB")
        def test_budget(): pass
        def test_plain(): pass
    """)
    done = gpualloc(*PYTEST, binary=package.python(), env=package.environment(), status=1)
    found = failures(gpualloc)
    assert "gpualloc run -- pytest" in found["test_budget"] and found["test_plain"] is None
    assert "GPU memory peaks" not in done.stdout


def test_a_budget_fails_on_an_incomplete_count(gpualloc, run_pytest):
    run = run_pytest("""
        import glob, pytest
        @pytest.mark.gpu_budget("1GiB")
        def test_before(): allocate(MIB)

        @pytest.mark.gpu_budget("1GiB")
        def test_after():
            # This is what a process does when it finds no room to count in.
            (mark,) = glob.glob(os.environ["GPUALLOC_DIR"] + "/*/whole")
            os.remove(mark)
    """)
    found = failures(gpualloc)
    assert not run.report["complete"]
    assert found["test_before"] is None and "cannot be checked: the count is incomplete" in found["test_after"]


def test_workers_are_judged_and_share_one_table(gpualloc, run_pytest):
    source = """
        import pytest
        @pytest.mark.gpu_budget("30MiB")
        @pytest.mark.parametrize("size", [10, 20, 30, 40])
        def test_size(size): allocate(size * MIB)()

        def test_leaks(): allocate(5 * MIB)
    """
    run = run_pytest(source, "--numprocesses=2", "--gpu-peaks=3")
    assert [name for name, text in failures(gpualloc).items() if text] == ["test_size[40]"]
    assert re.findall(r"(\d+)\.0 MiB  program.py::test_size\[\1\]", run.stdout) == ["40", "30", "20"]
    assert "2 more" in run.stdout and "5.00 MiB  driver on cuda:0  program.py::test_leaks" in run.stdout


def test_a_budget_does_not_pass_a_test_that_was_refused_memory(gpualloc, run_pytest):
    run_pytest("""
        import contextlib, pytest, torch
        pytestmark = pytest.mark.gpu_budget("15GiB", layer="torch")
        def make(gibibytes):
            return torch.empty(gibibytes << 30, dtype=torch.uint8, device="cuda")

        def test_skips_its_batch():
            make(1)
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                make(20)

        def test_after_that(): make(9)

        def test_served_once_the_cache_was_given_back():
            make(10)
            assert torch.cuda.memory_stats()["num_alloc_retries"] == 2
    """)
    found = failures(gpualloc)
    assert "cannot be checked: the test ran out of memory when it asked for 20.0" in found.pop("test_skips_its_batch")
    assert list(found.values()) == [None, None]
