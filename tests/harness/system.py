"""Programs that the tests need from the system."""

import shutil

import pytest


def program(name):
    """The path of a system program. Without it the test is skipped, which CI does not allow."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def only_loopback():
    """What goes before a command to give it a network of only loopback. `torchrun` listens on every interface."""
    script = '"$0" link set lo up && GLOO_SOCKET_IFNAME=lo exec "$@"'
    return [program("unshare"), "--net", "--map-root-user", "sh", "-c", script, program("ip")]
