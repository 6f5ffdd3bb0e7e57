import subprocess

import pytest
from harness import system
from harness.binary import BINARY


@pytest.fixture
def on_own_mount():
    """Gives the arguments with which `unshare` runs gpualloc with a tmpfs, which only it sees, on a new folder."""
    private = ["--mount", "--map-current-user", "--keep-caps"]
    if subprocess.run([system.program("unshare"), *private, "true"], capture_output=True, timeout=60).returncode:
        pytest.skip("this user cannot have mounts of its own")

    def arguments(folder, options):
        folder.mkdir()
        script = f'{system.program("mount")} -t tmpfs -o {options},mode=700 tmpfs "$0" && exec "$@"'
        return [*private, "sh", "-c", script, folder, BINARY]

    return arguments
