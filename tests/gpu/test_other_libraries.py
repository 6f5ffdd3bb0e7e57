"""CuPy and RMM, which run only on a real GPU."""

import pytest
from harness import frameworks, package, programs
from harness.binary import MIB

if frameworks.ON_GPU:

    @pytest.mark.parametrize("library", ["cupy", "rmm"])
    def test_it_reports_its_blocks(gpualloc, library):
        script, env = programs.path("python/other_pools.py"), {"PYTHONPATH": str(package.SOURCE)}
        run = frameworks.run(gpualloc, library, script, library, env=env)
        assert run.usage()["layers"][library]["peak_bytes"] == 8 * MIB
