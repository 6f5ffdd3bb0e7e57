"""A simulated program reaches no other machine. Each machine here is a network namespace of the test's."""

import json
import sys
import urllib.request

import pytest
from harness import programs, system
from harness.machines import OVERLAY, both_methods, gpualloc_without

NEAR, FAR = "198.51.100.1", "198.51.100.2"


def beside_another_machine(gpualloc, lacking, *command, flags=()):
    binary, *words = *system.only_loopback(), sys.executable, programs.path("protection/two_machines.py")
    words += [*gpualloc_without(lacking), "run", "-q", "--simulate", "l4", *flags, "--", *command]
    return json.loads(gpualloc(*words, binary=binary).stdout)


@both_methods
@pytest.mark.parametrize("linking", [[], ["-static"]], ids=["dynamic", "static"])
def test_nothing_arrives_and_the_refusal_names_the_host_and_the_flag(gpualloc, lacking, linking):
    done = beside_another_machine(gpualloc, lacking, programs.build("protection/sends.c", *linking), FAR)
    assert (done["arrived"], done["stdout"]) == ([], "4\n")
    (refusal,) = (line for line in done["stderr"].splitlines() if FAR in line)
    assert "--network" in refusal


@pytest.mark.parametrize(
    ("flag", "arrived"), [("--network", ["connect", "sendmmsg", "sendmsg", "sendto"]), ("--no-protect", [])]
)
def test_only_the_flag_for_the_network_opens_it(gpualloc, flag, arrived):
    done = beside_another_machine(gpualloc, OVERLAY, programs.build("protection/sends.c"), FAR, flags=[flag])
    assert done["arrived"] == arrived


@pytest.mark.parametrize("lacking", [OVERLAY, "listener"])
def test_python_is_refused_by_name_and_by_address_even_with_no_listener(gpualloc, lacking):
    script = f"""import socket
for host in "tracking.invalid", "{FAR}":
    try: socket.create_connection((host, 9000)).send(b"junk")
    except OSError: print("refused")"""
    done = beside_another_machine(gpualloc, lacking, sys.executable, "-c", script)
    assert (done["arrived"], done["stdout"]) == ([], "refused\nrefused\n")
    assert (
        "kept from reaching tracking.invalid" in done["stderr"] and f"kept from reaching {FAR}:9000" in done["stderr"]
    )


@both_methods
def test_ranks_meet_at_this_machines_own_address_as_launchers_do(gpualloc, lacking):
    script = f"""import socket
server = socket.create_server(("", 0))
for host in "{NEAR}", "localhost", socket.gethostname(), "0.0.0.0":
    socket.create_connection((host, server.getsockname()[1]))"""
    done = beside_another_machine(gpualloc, lacking, sys.executable, "-c", script)
    assert done["status"] == 0 and "--network" not in done["stderr"]


@both_methods
def test_a_server_that_it_starts_is_reached_on_loopback(gpualloc, lacking):
    (gpualloc.folder / "answer").write_text("ready")
    binary, *words = gpualloc_without(lacking)
    command = sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "0"
    server = gpualloc.start(*words, "run", "--simulate", "l4", "--", *command, binary=binary)
    port = server.stdout.readline().split()[5]
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/answer", timeout=60).read() == b"ready"
    server.terminate()
    server.wait(timeout=60)
