"""What the tests need from the system: programs, namespaces and other users."""

import functools
import os
import shutil
import subprocess

import pytest


def program(name):
    """The path of a system program. Without it the test is skipped, which CI does not allow."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@functools.cache
def unshare(*options):
    """What goes before a command to give it namespaces. Where they are refused, the test is skipped."""
    command = program("unshare"), *options
    if subprocess.run([*command, "true"], capture_output=True, timeout=60).returncode:
        pytest.skip(f"this user may not run unshare {' '.join(options)}")
    return command


def own_pids(*options):
    return unshare("--map-root-user", "--pid", "--fork", *options)


def only_loopback():
    """What goes before a command to give it a network of only loopback. Launchers listen on every interface."""
    script = '"$0" link set lo up && hostname localhost && GLOO_SOCKET_IFNAME=lo exec "$@"'
    return *unshare("--net", "--uts", "--map-root-user"), "sh", "-c", script, program("ip")


def keep_to_one_core():
    """A `preexec_fn`. The core follows from the PID, so that workers do not all take the same."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])


def spare_uids():
    """Two users that have no account. They follow from the PID, so that workers do not share them."""
    first = 61000 + os.getpid() % 2000 * 2
    return first, first + 1
