import os
import signal

import pytest
from harness import programs
from harness.binary import Gpualloc
from harness.frameworks import ON_GPU

pytest.register_assert_rewrite("harness.checks", "harness.shared_machine", "harness.tracking")
collect_ignore = [] if ON_GPU else ["gpu/test_real_gpu.py"]


@pytest.fixture
def gpualloc(tmp_path):
    binary = Gpualloc(tmp_path)
    yield binary
    binary.close()


def pytest_configure():
    programs.run_folder()
    # Under `nohup` or `&` these are ignored, which the tests' programs would inherit. A handler is not inherited.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("GPUALLOC_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
