"""Claims, `--wait` and `gpualloc queue`: races, order, and processes that are killed or stopped."""

import fcntl
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import programs
from harness.binary import BINARY, GIB, MIB
from harness.processes import eventually, state_of
from harness.shared_machine import CONTEXT, crowd

# The system call's number on x86-64.
OPENAT = 257


def test_32_jobs_started_at_once_never_over_commit_a_card_and_all_finish(new_machine):
    machine = new_machine("4x16GiB")
    crowd([machine], 32)
    assert list((machine.gpualloc.folder / "queue").iterdir()) == []


@pytest.mark.parametrize("flags", ["--gpus 1", "--need 9G", "--max-used 1G"])
def test_jobs_that_start_at_once_and_do_not_wait_get_a_card_each(new_machine, flags):
    machine = new_machine("8x16GiB")
    jobs = [machine.submit(*flags.split()) for _ in range(8)]
    assert sorted(job.started().visible for job in jobs) == list("01234567")


@pytest.mark.parametrize("faults", [[], ["pid-offset 5000000"]], ids=["host", "container"])
def test_a_claim_counts_as_the_need_less_what_the_job_has(new_machine, faults):
    machine = new_machine("1x16GiB")
    machine.faults(*faults)
    job = machine.job("--need", "10G")
    assert machine.devices()[0]["claimed_bytes"] == 10 * GIB
    assert "6.00 GiB free and unclaimed" in machine.refusal("--need", "7G")
    job.take(8 * GIB)
    # Where NVML's PIDs cannot be matched, the context is not known to be the job's.
    left = 2 * GIB if faults else 2 * GIB - CONTEXT
    assert machine.pick("--need", "5.75G") == "0"
    eventually(lambda: machine.devices()[0]["claimed_bytes"] == left)
    job.take(4 * GIB)
    eventually(lambda: machine.devices()[0]["claimed_bytes"] == 0)
    job.finish()
    assert machine.pick("--need", "100%") == "0"


@pytest.mark.parametrize("faults", [[], ["pid-offset 5000000"]], ids=["host", "container"])
def test_memory_that_a_job_frees_is_claimed_again_before_the_job_says_so(new_machine, faults):
    machine = new_machine("1x16GiB")
    machine.faults(*faults)
    job = machine.job("--need", "10G").take(9 * GIB)
    eventually(lambda: machine.devices()[0]["claimed_bytes"] <= GIB)
    os.kill(job.process.pid, signal.SIGSTOP)
    eventually(lambda: state_of(job.process.pid) == "T")
    job.tell("free")
    (device,) = machine.devices()
    assert device["used_bytes"] == CONTEXT and device["claimed_bytes"] >= 10 * GIB - CONTEXT


def test_a_job_that_keeps_allocating_and_freeing_never_shows_a_gap(new_machine):
    machine = new_machine("1x16GiB")
    job, done = machine.job("--need", "10G"), threading.Event()

    def churn():
        while not done.is_set():
            job.take(9 * GIB).tell("free")

    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            assert "in vain" in machine.refusal("--need", "7G", "--wait=2s")
        finally:
            done.set()
        churning.result()


def test_a_job_that_named_no_size_keeps_its_card_until_it_has_allocated(new_machine):
    machine = new_machine("1x16GiB")
    job = machine.job("--gpus", "1")
    for_quiet, for_idle = machine.waiter("--max-used", "2G"), machine.waiter()
    assert "claimed by a job that is starting" in for_quiet.said
    job.take(GIB)
    for_quiet.started().finish()
    assert [waiter["pid"] for waiter in machine.queue()["waiters"]] == [for_idle.process.pid]
    job.finish()
    for_idle.started()


def test_a_job_that_needs_two_cards_is_not_starved_by_small_ones(new_machine):
    machine = new_machine("2x16GiB")
    first, second = machine.job("--need", "6G"), machine.job("--need", "6G")
    large = machine.waiter("--gpus", "2", "--need", "12G")
    first.finish()
    # What the large job will not need is open to others.
    machine.job("--need", "4G").finish()
    small = [machine.waiter("--need", "6G") for _ in range(3)]
    assert all(f"(pid {large.process.pid})" in job.said for job in small)
    assert "kept for an earlier request" in machine.refusal("--need", "6G")
    second.finish()
    assert sorted(large.started().visible.split(",")) == ["0", "1"]
    assert not any(job.has_started() for job in small)
    large.finish()
    for job in small:
        job.started()


def test_waiters_are_listed_and_served_in_order_of_arrival(new_machine):
    machine = new_machine("1x16GiB")
    holder = machine.job("--need", "12G")
    waiters = [machine.waiter("--need", size) for size in ("14G", "9G", "75%", "10G")]
    assert "1 simulated GPU with 14.0 GiB free" in waiters[0].said
    assert f"tenant (pid {holder.process.pid})" in waiters[0].said
    queue = machine.queue()
    assert [(at["pid"], at["devices"][0]["claimed_bytes"]) for at in queue["holders"]] == [
        (holder.process.pid, 12 * GIB)
    ]
    assert [at["pid"] for at in queue["waiters"]] == [job.process.pid for job in waiters]
    lines = machine("queue").stdout.splitlines()
    assert lines[2].startswith("holding") and lines[5].startswith("waiting #3") and "75% free" in lines[5]
    for waiter in waiters:
        holder.finish()
        holder = waiter.started()


def test_a_waiter_holds_up_nobody_on_cards_that_it_cannot_use(new_machine):
    machine = new_machine("2x16GiB")
    machine.fill(8 * GIB)
    machine.waiter("--need", "16G", env={"CUDA_VISIBLE_DEVICES": machine.devices()[0]["uuid"]})
    assert machine.job("--need", "16G", "--wait").visible == "1"


def test_a_job_can_choose_again_within_its_own_claim(new_machine):
    machine = new_machine("1x16GiB")
    inner = [BINARY, "run", "-q", "--need", "10G", "--wait", "--", machine.tenant]
    assert machine.job("--need", "10G", command=inner).visible == "0"


def test_claims_on_one_simulated_machine_do_not_reach_another(new_machine, tmp_path):
    machine = new_machine("1x16GiB")
    machine.job("--need", "100%")
    assert machine.pick("--need", "100%", env={"GPUALLOC_DIR": str(tmp_path / "other")}) == "0"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGSTOP])
def test_a_waiter_that_is_killed_or_stopped_is_passed_over(new_machine, number):
    machine = new_machine("1x16GiB")
    holder = machine.job("--need", "10G")
    first, second = machine.waiter("--need", "10G"), machine.waiter("--need", "10G")
    first.signal(number)
    holder.finish()
    second.started()
    if number == signal.SIGSTOP:
        assert [at["stopped"] for at in machine.queue()["waiters"]] == [True]
        third = machine.waiter("--need", "10G")
        first.signal(signal.SIGCONT)
        eventually(lambda: not machine.queue()["waiters"][0]["stopped"])
        second.finish()
        first.started().finish()
        third.started()
    else:
        assert first.process.wait(timeout=60) == -number


def test_killing_a_holder_ends_its_claim_and_what_its_program_has_still_counts(new_machine):
    machine = new_machine("1x16GiB")
    holder = machine.job("--need", "12G").take(4 * GIB)
    fitting, too_large = machine.waiter("--need", "11G"), machine.waiter("--need", "12G")
    holder.process.kill()
    fitting.started().finish()
    assert [at["pid"] for at in machine.queue()["waiters"]] == [too_large.process.pid]
    holder.signal(signal.SIGKILL)
    too_large.started()


def test_a_stopped_holder_keeps_its_claim_and_those_who_wait_for_it_idle_no_card(new_machine):
    machine = new_machine("2x16GiB")
    holder = machine.job("--need", "10G")
    large = machine.waiter("--gpus", "2", "--need", "12G")
    holder.signal(signal.SIGSTOP)
    small = machine.job("--need", "10G", "--wait")
    assert small.visible != holder.visible
    assert f"(pid {holder.process.pid}, stopped)" in machine.refusal("--need", "10G")
    holder.signal(signal.SIGCONT)
    holder.take(9 * GIB).finish()
    small.finish()
    large.started()


@pytest.mark.parametrize(
    "moment", [{"STOP_AFTER": '"taking"'}, {"STOP_BEFORE": '"holding"'}, {"STOP_BEFORE": '"taking"'}]
)
def test_a_job_that_is_stopped_while_it_decides_blocks_nobody_and_decides_again(new_machine, moment):
    machine = new_machine("1x16GiB")
    env = {"LD_PRELOAD": str(programs.build("sharing/freeze.c", shared=True)), **moment}
    frozen = machine.submit("--need", "10G", "--wait", env=env)
    eventually(lambda: state_of(frozen.process.pid) == "T")
    other = machine.job("--need", "10G")
    frozen.signal(signal.SIGCONT)
    assert f"(pid {other.process.pid})" in frozen.waiting()
    other.finish()
    frozen.started()


def test_junk_in_the_queue_folder_is_ignored_and_left_unharmed(new_machine, tmp_path):
    machine = new_machine("1x16GiB")
    holder = machine.job("--need", "10G")
    (genuine,) = (tmp_path / "queue").iterdir()

    def planted(name):
        return genuine.with_name(genuine.name[:-16] + name)

    precious = tmp_path / "precious"
    precious.write_text("precious")
    planted("link").symlink_to(precious)
    planted("echo").symlink_to(genuine)
    os.link(precious, planted("hard"))
    os.mkfifo(planted("fifo"))
    planted("folder").mkdir()
    contents = {"empty": b"", "junk": b"\xff\n" * 999, "cut": genuine.read_bytes()[:40], "huge": b"{"}
    files = [planted(name).open("wb", buffering=0) for name in contents]
    for file, content in zip(files, contents.values()):
        file.write(content)
        os.fchmod(file.fileno(), 0o644)
        fcntl.lockf(file, fcntl.LOCK_EX)
    files[-1].truncate(1024 * GIB)
    machine.job("--need", "6G").take(MIB).finish()
    assert [at["pid"] for at in machine.queue()["holders"]] == [holder.process.pid]
    assert precious.read_text() == "precious"
    planted("huge").unlink()


def test_a_claim_comes_back_when_its_file_is_deleted(new_machine, tmp_path):
    machine = new_machine("1x16GiB")
    machine.job("--need", "10G")
    next((tmp_path / "queue").iterdir()).unlink()
    eventually(lambda: machine.devices()[0]["claimed_bytes"] == 10 * GIB)


def test_a_queue_folder_that_cannot_be_used_is_named_and_does_not_hide_the_devices(new_machine, tmp_path):
    machine = new_machine("1x16GiB")
    (tmp_path / "queue").write_text("")
    assert "GPUALLOC_QUEUE_DIR" in machine("run", "--gpus", "1", "--", "true", status=125).stderr
    assert machine.devices()[0]["claimed_bytes"] is None


def remove_claims(machine):
    for path in (machine.gpualloc.folder / "queue").iterdir():
        path.unlink()


def test_a_newcomer_does_not_take_a_card_whose_claim_file_was_just_removed(new_machine):
    machine = new_machine("1x16GiB")
    machine.job("--need", "12G")
    for _ in range(2):
        remove_claims(machine)
        assert "4.00 GiB free and unclaimed" in machine.refusal("--need", "12G")


def test_a_waiter_remembers_a_stopped_holder_whose_claim_file_is_removed(new_machine):
    machine = new_machine("1x16GiB")
    holder = machine.job("--need", "12G")
    waiter = machine.waiter("--need", "12G")
    holder.signal(signal.SIGSTOP)
    for _ in range(3):
        # The waiter makes its own file again each time that it has looked.
        remove_claims(machine)
        eventually(lambda: any((machine.gpualloc.folder / "queue").iterdir()))
    assert not waiter.has_started()
    holder.signal(signal.SIGCONT)
    holder.finish()
    waiter.started().finish()


def test_a_claim_is_renewed_while_frames_are_being_named(new_machine, tmp_path):
    machine = new_machine("1x16GiB")
    # Naming a program's frames opens this file beside it, and so waits until the pipe has a writer.
    tenant, pipe = shutil.copy(machine.tenant, tmp_path / "slow"), tmp_path / "slow.dwp"
    os.mkfifo(pipe)
    job = machine.job("--need", "12G", command=[tenant]).take(GIB)
    machine.gpualloc.start("stats", "--json")
    waits = Path(f"/proc/{job.process.pid}/task")
    eventually(lambda: any(path.read_text().startswith(f"{OPENAT} ") for path in waits.glob("*/syscall")))
    (claim,) = (machine.gpualloc.folder / "queue").iterdir()
    for _ in range(2):
        before = claim.read_text()
        eventually(lambda before=before: claim.read_text() != before)
    # This fails unless the reader is still waiting.
    os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
