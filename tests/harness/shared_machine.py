"""A simulated machine that several jobs share, and the jobs on it."""

import json
import os
import select
import signal

from harness import programs
from harness.binary import BINARY, GIB, MIB
from harness.processes import PATIENCE_S, eventually, read_line, state_of
from harness.system import program

CONTEXT = 256 * MIB
NO_GPU_FITS = 124


class Job:
    """`gpualloc run` around tests/sharing/programs/tenant.c."""

    def __init__(self, process):
        self.process = process

    def started(self):
        said = json.loads(read_line(self.process.stdout))
        self.pid, self.visible, self.order = said["pid"], said["visible"], said["order"]
        return self

    def has_started(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def waiting(self):
        """What it says when it finds that it must wait."""
        while "waiting for" not in (line := read_line(self.process.stderr)):
            pass
        return line

    def tell(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()
        answer = json.loads(read_line(self.process.stdout))
        assert answer["error"] == 0
        return answer

    def take(self, size, ordinal=0):
        self.uuid_digits = self.tell(f"take {ordinal} {size}")["uuid"]
        return self

    def is_on(self, device):
        return device["uuid"][4:].replace("-", "") == self.uuid_digits

    def signal(self, number):
        os.killpg(self.process.pid, number)
        if number == signal.SIGSTOP:
            eventually(lambda: state_of(self.process.pid) == "T")

    def finish(self):
        _, stderr = self.process.communicate(timeout=PATIENCE_S)
        assert self.process.returncode == 0, stderr


class SharedMachine:
    def __init__(self, gpualloc, shape):
        self.gpualloc = gpualloc
        self.flags = ["--simulate", shape]
        self.tenant = programs.build("sharing/tenant.c")
        self.options = {}
        self._faults = gpualloc.folder / "faults"
        gpualloc.env["GPUALLOC_SIM_FAULTS"] = str(self._faults)
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            gpualloc.env.pop(name, None)

    def faults(self, *lines):
        draft = self._faults.with_suffix(".new")
        draft.write_bytes(b"".join(os.fsencode(line) + b"\n" for line in lines))
        draft.rename(self._faults)

    def fill(self, *sizes, more=()):
        """Gives each card a process of that size, whose PID is above any real one."""
        self.faults(*(f"process@{at} {9_000_000 + at} {size}" for at, size in enumerate(sizes) if size), *more)

    def __call__(self, command, *arguments, **options):
        return self.gpualloc(command, *self.flags, *arguments, **{**self.options, **options})

    def start(self, command, *arguments, **options):
        return self.gpualloc.start(command, *self.flags, *arguments, **{**self.options, **options})

    def submit(self, *flags, command=None, **options):
        return Job(self.start("run", "-q", *flags, "--", *(command or [self.tenant]), **options))

    def job(self, *flags, **options):
        return self.submit(*flags, **options).started()

    def untracked_job(self):
        return self.job(command=["env", "-u", "LD_PRELOAD", self.tenant])

    def waiter(self, *flags, **options):
        job = self.submit("--wait", *flags, **options)
        job.said = job.waiting()
        return job

    def devices(self, *flags, **options):
        return json.loads(self("devices", "--json", *flags, **options).stdout)["devices"]

    def queue(self):
        return json.loads(self("queue", "--json").stdout)

    def pick(self, *flags, **options):
        return self("pick", "--format", "index", *flags, **options).stdout.strip()

    def refusal(self, *flags, **options):
        done = self("pick", *flags, status=NO_GPU_FITS, **options)
        assert done.stdout == ""
        return done.stderr.splitlines()[-1]


def crowd(machines, count):
    """Starts `count` jobs of 5 GiB at the same instant on 4 cards of 16, and fails if a card is ever given four.

    Each wave is held until the machine is full, so the jobs overlap as far as they can.
    """
    gate, opener = os.pipe()
    jobs = []
    for number in range(count):
        machine = machines[number % len(machines)]
        held = ["-c", f'read _ <&{gate}; exec "$@"', "-", machine.options.get("binary", BINARY)]
        arguments = [*held, "run", "-q", *machine.flags, "--need", "5G", "--wait", "--", machine.tenant]
        options = {**machine.options, "binary": program("bash"), "pass_fds": [gate]}
        jobs.append(Job(machine.gpualloc.start(*arguments, **options)))
    os.close(opener)
    os.close(gate)
    while jobs:
        size = min(12, len(jobs))
        eventually(lambda jobs=jobs, size=size: sum(job.has_started() for job in jobs) >= size)
        wave = [job.started() for job in jobs if job.has_started()]
        assert max(sum(job.visible == card for job in wave) for card in "0123") <= 3
        for job in wave:
            job.take(5 * GIB - CONTEXT)
        assert len(machines[0].queue()["holders"]) == size
        for job in wave:
            job.finish()
        jobs = [job for job in jobs if job not in wave]
