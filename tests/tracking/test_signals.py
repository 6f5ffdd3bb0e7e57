"""Signals, job control and the exit status are as they would be without gpualloc."""

import contextlib
import fcntl
import os
import re
import resource
import signal
import termios

import pytest
from harness.binary import BINARY, MIB
from harness.checks import live_and_peak
from harness.processes import eventually, state_of
from harness.tracking import build, finish

CAUGHT = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM, signal.SIGRTMIN]


def no_core_dump():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.mark.parametrize(
    ("step", "code", "number"),
    [("exit=3", 3, None), ("_exit=4", 4, None), ("abort", None, 6), ("raise=9", None, 9), ("raise=13", None, 13)],
)
def test_the_status_is_kept_and_the_report_is_written(gpualloc, step, code, number):
    run = gpualloc.run(build("steps"), "mib=1", step, status=code or -number, preexec_fn=no_core_dump)
    assert run.report["exit"] == {"code": code, "signal": number}
    assert live_and_peak(run.usage()) == [MIB, MIB]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to gpualloc", "to the group"])
def test_each_signal_arrives_once(gpualloc, send):
    run = gpualloc.start_run(build("signals"))
    run.stdout.readline()
    for number in CAUGHT:
        send(run.pid, number)
        assert int(run.stdout.readline()) == number
    # gpualloc takes the lowest signal first, so any second copy would come before this one.
    run.send_signal(signal.SIGRTMAX)
    assert run.stdout.read().split() == [str(signal.SIGRTMAX.value)]
    assert finish(gpualloc, run)["exit"]["code"] == 0


def test_a_program_in_a_group_of_its_own_gets_what_is_sent_to_gpuallocs(gpualloc):
    run = gpualloc.start_run("setsid", build("signals"))
    pid = int(run.stdout.readline())
    try:
        os.killpg(run.pid, signal.SIGTERM)
        assert int(run.stdout.readline()) == signal.SIGTERM
    finally:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("send", ["kill -USR1 $PPID", "(kill -USR1 $PPID; read _)"], ids=["itself", "a child"])
def test_a_signal_that_the_program_sends_to_its_parent_reaches_gpuallocs(gpualloc, send):
    parent = ["-c", "trap 'echo ready' USR1; exec 3<&0; \"$@\" <&3 & wait $!; wait $!", "-", BINARY]
    run = gpualloc.start(*parent, *gpualloc.run_arguments(["sh", "-c", f"{send}; read _; exit 0"]), binary="bash")
    assert run.stdout.readline() == "ready\n"
    assert finish(gpualloc, run)["exit"] == {"code": 0, "signal": None}


def test_ignored_and_blocked_signals_are_inherited(gpualloc):
    def prepare():
        for number in [signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD]:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGTERM])

    command = ["-E", "^Sig(Blk|Ign|Cgt)", "/proc/self/status"]
    seen = set()
    for preexec_fn in [None, prepare]:
        plain = gpualloc(*command, binary="grep", preexec_fn=preexec_fn).stdout
        assert gpualloc.run("grep", *command, preexec_fn=preexec_fn).stdout == plain
        seen.add(plain)
    assert len(seen) == 2


def test_the_program_inherits_no_descriptor_of_gpuallocs(gpualloc):
    assert gpualloc.run("ls", "/proc/self/fd").stdout == gpualloc("/proc/self/fd", binary="ls").stdout


class Terminal:
    """An interactive shell, which gives each job a process group as a user's does."""

    def __init__(self, gpualloc):
        self.master, slave = os.openpty()
        self.unread, self.jobs = "", []
        self.shell = gpualloc.start(
            *["--norc", "--noediting", "+o", "history", "-i"],
            binary="bash",
            **dict.fromkeys(["stdin", "stdout", "stderr"], slave),
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern, self.unread)):
            self.unread += os.read(self.master, 4096).decode(errors="replace")
        self.unread = self.unread[match.end() :]
        return match

    def run(self, *command):
        """Starts a program that prints its pid, and gives that."""
        self.type(f"'{BINARY}' run --simulate 16GiB -o report.json -- {' '.join(map(str, command))}\n")
        pid = int(self.expect(r'compute nothing.*\n\s*(?:\{"pid": )?(\d+)\D')[1])
        self.jobs.append(os.getpgid(pid))
        return pid


@pytest.fixture
def terminal(gpualloc):
    terminal = Terminal(gpualloc)
    yield terminal
    for group in terminal.jobs:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    os.close(terminal.master)


@pytest.mark.timeout(120)
def test_ctrl_c_arrives_once_and_ctrl_z_stops_the_job_until_fg(gpualloc, terminal):
    pid = terminal.run(build("signals"))
    for _ in range(2):
        terminal.type("\x03")
        assert terminal.expect(r"(\d\d)\r\n")[1] == "02"
        terminal.type("\x1a")
        assert not re.search(r"\d\d\r\n", terminal.expect(r"(?s)(.*)Stopped.*\n")[1])
        assert state_of(pid) == "T"
        terminal.type("fg\n")
        assert terminal.expect(r"\n(\d\d)\r")[1] == "18"
        # No typist is so quick as to stop the job again before gpualloc has handled its own SIGCONT.
        eventually(lambda: state_of(terminal.jobs[0]) == "S")
    os.kill(terminal.jobs[0], signal.SIGRTMAX)
    assert terminal.expect(r"(\d\d)\r\n")[1] == "64"
    eventually(lambda: state_of(terminal.jobs[0]) == "Z")
    assert gpualloc.report()["exit"]["code"] == 0


@pytest.mark.timeout(120)
def test_ctrl_c_ends_the_job_with_its_report(gpualloc, terminal):
    terminal.run(build("steps"), "mib=1", "print", "hold")
    terminal.type("\x03")
    terminal.expect("1.00 MiB")
    terminal.type("echo status $?\n")
    assert terminal.expect(r"status (\d+)")[1] == "130"
    assert gpualloc.report()["exit"]["signal"] == signal.SIGINT


@pytest.mark.timeout(120)
def test_a_program_that_makes_its_own_group_keeps_the_terminal_and_job_control(gpualloc, terminal):
    pid = terminal.run("timeout", 100, "sh", "-c", "'echo $$; while read x; do echo got-$x; done'")
    for word in "before", "after":
        terminal.type(f"{word}\n")
        terminal.expect(f"got-{word}")
        terminal.type("\x1a")
        terminal.expect(r"Stopped.*\n")
        eventually(lambda: state_of(pid) == "T")
        terminal.type("fg\n")
        eventually(lambda: os.tcgetpgrp(terminal.master) == os.getpgid(pid))
    terminal.type("last\n\x04")
    terminal.expect("(?s)got-last.*exited")
    assert gpualloc.report()["exit"]["code"] == 0


@pytest.mark.timeout(120)
def test_a_pager_behind_such_a_program_gets_the_terminal_back(terminal):
    program = "timeout 100 sh -c 'echo $$; read x; echo go; sleep 100'"
    pager = "sh -c 'read pid; echo $pid; read go; read y </dev/tty; echo pager-$y'"
    terminal.run(program, "|", pager)
    terminal.type("one\ntwo\n")
    terminal.expect("pager-two")
