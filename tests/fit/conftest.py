import contextlib
import subprocess
from pathlib import Path

import pytest
from harness import system
from harness.processes import state_of


@pytest.fixture(scope="session")
def user_namespaces():
    if subprocess.run([system.program("unshare"), "-Urm", "true"], capture_output=True, timeout=60).returncode:
        pytest.skip("this user cannot have mounts of its own")


@pytest.fixture
def processes_of():
    """Gives the names of the live processes whose working folder is `path`."""

    def names(path):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "cwd").readlink() == path and state_of(process.name) != "Z":
                    found.append((process / "comm").read_text().strip())
        return found

    return names
