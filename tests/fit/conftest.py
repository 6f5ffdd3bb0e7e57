import contextlib
from pathlib import Path

import pytest
from harness import system
from harness.processes import state_of


@pytest.fixture
def user_namespaces():
    system.unshare("--map-root-user", "--mount")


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
