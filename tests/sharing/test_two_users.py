"""Two Unix users on one machine.

A simulated machine is private to its user. So these tests install the simulated libraries as the machine's driver, and
run gpualloc as it runs on real cards: without --simulate, and with its default folders.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import system
from harness.binary import BINARY, GIB
from harness.shared_machine import SharedMachine, crowd

MACHINE = "4x16GiB"


@pytest.fixture
def public():
    if os.geteuid() != 0:
        pytest.skip("only root can act as two users")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)


@pytest.fixture
def users(gpualloc, public):
    libraries = (
        SharedMachine(gpualloc, MACHINE)("run", "-q", "--", "printenv", "LD_LIBRARY_PATH").stdout.strip().split(":")[0]
    )
    driver = public / f"machine-4x{16 * GIB}"
    driver.mkdir()
    for name in "libcuda.so.1", "libnvidia-ml.so.1":
        shutil.copyfile(Path(libraries) / name, driver / name)
    shutil.copyfile(Path(libraries) / f"{driver.name}B" / "cards", driver / "cards")
    (driver / "ledger-1").touch()
    (driver / "ledger-1").chmod(0o666)
    binary = shutil.copy(BINARY, public)

    machines = [SharedMachine(gpualloc, MACHINE), SharedMachine(gpualloc, MACHINE)]
    tenant = shutil.copy(machines[0].tenant, public)
    gpualloc.env = {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": str(driver), "XDG_CACHE_HOME": "/nonexistent"}
    gpualloc.env["GPUALLOC_QUEUE_DIR"] = str(public / "queue")
    for machine, uid in zip(machines, system.spare_uids()):
        machine.flags, machine.tenant, machine.uid = [], tenant, uid
        machine.options = dict(binary=binary, cwd=public, user=uid, group=uid, extra_groups=[], umask=0o077)
    yield machines
    gpualloc.close()
    for machine in machines:
        for parent in "/dev/shm", "/tmp":
            shutil.rmtree(f"{parent}/gpualloc-{machine.uid}", ignore_errors=True)
        for claim in Path("/dev/shm").glob("gpualloc-claim-*"):
            with contextlib.suppress(FileNotFoundError):
                if claim.stat().st_uid == machine.uid:
                    claim.unlink()


def as_user(machine, *command):
    options = {name: value for name, value in machine.options.items() if name != "binary"}
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_32_jobs_of_two_users_never_over_commit_a_card(users):
    crowd(users, 32)


def test_in_the_default_folder_one_user_waits_behind_the_other_and_outlasts_kills_and_stops(users):
    ada, ben = users
    del ada.gpualloc.env["GPUALLOC_QUEUE_DIR"]
    holder = ada.job("--need", "10G")
    large, stopped = ada.waiter("--gpus", "4", "--need", "10G"), ada.waiter("--need", "10G")
    small = ben.waiter("--need", "10G")
    assert f"{ada.uid}'s tenant (pid {large.process.pid})" in small.said
    assert [at["user"] for at in ben.queue()["waiters"]] == [str(ada.uid), str(ada.uid), str(ben.uid)]
    stopped.signal(signal.SIGSTOP)
    holder.signal(signal.SIGKILL)
    large.started()
    assert not small.has_started()
    large.signal(signal.SIGKILL)
    small.started()
    ben.job("--gpus", "3", "--need", "10G", "--wait")


def test_neither_user_can_read_the_others_live_state_or_arguments(users, public):
    ada, ben = users
    job = ada.job("--need", "2G", command=[ada.tenant, "--token=hunter2"]).take(GIB)
    for machine, tracked in (ada, True), (ben, False):
        (process,) = machine.devices()[int(job.visible)]["processes"]
        assert (process["user"], process["tracked"]) == (str(ada.uid), tracked)
        assert len(json.loads(machine("stats", "--json").stdout)) == tracked
        metrics = machine("metrics").stdout
        assert ('layer="driver"' in metrics) == tracked
        assert "hunter2" not in metrics + machine("queue", "--json").stdout
    assert 'layer="driver"' in ada.gpualloc("metrics").stdout, "root sees everyone's jobs"

    folders = [f"{parent}/gpualloc-{ada.uid}" for parent in ("/dev/shm", "/tmp")]
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files and all(as_user(ben, "head", "-c1", path).returncode for path in files)
    (claim,) = (public / "queue").iterdir()
    assert "tenant" in claim.read_text() and "hunter2" not in claim.read_text()
    assert as_user(ben, "rm", "-f", claim).returncode and as_user(ben, "truncate", "-s0", claim).returncode


def test_a_link_that_the_other_user_planted_is_not_written_through(users, public):
    ada, ben = users
    home = public / "home"
    assert as_user(ada, "mkdir", home).returncode == 0
    for link in public / "queue", f"/dev/shm/gpualloc-{ada.uid}":
        assert as_user(ben, "ln", "-s", home, link).returncode == 0
    try:
        for spelling in "queue", "queue/", "queue/.":
            done = ada(
                "run", "--gpus", "1", "--", "true", status=125, env={"GPUALLOC_QUEUE_DIR": f"{public}/{spelling}"}
            )
            assert "a link that another user made" in done.stderr
        ada.job("--gpus", "1", env={"GPUALLOC_QUEUE_DIR": str(public / "safe")}).take(GIB)
        assert list(home.iterdir()) == []
    finally:
        os.unlink(f"/dev/shm/gpualloc-{ada.uid}")
