import pytest
from harness import system
from harness.binary import BINARY


@pytest.fixture
def on_own_mount():
    """Gives the command that runs gpualloc with a tmpfs, which only it sees, on a new folder."""
    private = system.unshare("--mount", "--map-current-user", "--keep-caps")

    def command(folder, options):
        folder.mkdir()
        script = f'{system.program("mount")} -t tmpfs -o {options},mode=700 tmpfs "$0" && exec "$@"'
        return [*private, "sh", "-c", script, folder, BINARY]

    return command
