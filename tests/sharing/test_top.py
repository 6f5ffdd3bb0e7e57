"""`gpualloc top` in a real terminal."""

import getpass
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness.binary import BINARY, GIB, MIB
from harness.processes import eventually
from harness.system import program


class Terminal:
    """A shell in a tmux server of its own."""

    def __init__(self, socket, env):
        self.command = [program("tmux"), "-u", "-f", os.devnull, "-S", socket]
        self.env = {**env, "PS1": "ready> ", "LC_ALL": "C.UTF-8", "HISTFILE": os.devnull}
        self.env.pop("NO_COLOR", None)

    def tmux(self, *arguments):
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, env=self.env, check=True, capture_output=True, timeout=60).stdout.decode()

    def open(self, machine, before=""):
        self.tmux("new-session", "-d", "-x", 80, "-y", 24, "bash", "--norc", "--noediting")
        self.tmux("set", "status", "off")
        self.resize(80, 24)
        self.shows("ready>")
        self.settings = self.stty()
        self.press(f"{before} {shlex.join([str(BINARY), 'top', '--interval', '0.2', *machine.flags])}", "Enter")
        return self.shows("q quit")

    def ask(self, variable):
        return self.tmux("display", "-p", f"#{{{variable}}}").strip()

    def stty(self):
        return subprocess.check_output(["stty", "-g", "-F", self.ask("pane_tty")], timeout=60)

    def top_pid(self):
        return int(Path(f"/proc/{self.ask('pane_pid')}/stat").read_text().rpartition(") ")[2].split()[5])

    def is_restored(self):
        return (self.ask("alternate_on"), self.ask("cursor_flag"), self.stty()) == ("0", "1", self.settings)

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, pattern):
        try:
            return eventually(lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.MULTILINE)).string
        except AssertionError:
            pytest.fail(f"no {pattern} in\n" + self.tmux("capture-pane", "-p"))


@pytest.fixture
def terminal(gpualloc):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        terminal = Terminal(f"{folder}/tmux", {**gpualloc.env, "GPUALLOC_SIM_FAULTS": str(gpualloc.folder / "faults")})
        yield terminal
        subprocess.run([*terminal.command, "kill-server"], capture_output=True, timeout=60)


def test_16_cards_their_processes_and_the_help_line_fit_80_by_24_and_follow_a_resize(new_machine, terminal):
    machine = new_machine("16x80GiB")
    machine.fill(*(5 * GIB * (index + 1) for index in range(16)), more=["lost@9"])
    screen = terminal.open(machine)
    for index in set(range(16)) - {9}:
        assert re.search(rf"\b{index} █+·* +{5 * (index + 1)}\.0/80\.0 GiB +0% +[▁-█]", screen), screen
    assert "9 the GPU is lost" in screen and "simulated" in screen and "9000000" in screen
    assert screen.splitlines()[23].startswith("q quit")
    terminal.press("End")
    terminal.shows("9000015")
    terminal.resize(10, 3)
    terminal.shows(r"\Agpualloc t\n\nq quit")
    terminal.resize(140, 50)
    terminal.shows(r"^15 Simulated GPU +80\.0 GiB of 80\.0 GiB[\s\S]*q quit")


def test_a_tracked_job_opens_into_threads_and_sites(new_machine, terminal):
    machine = new_machine("2x16GiB")
    job = machine.job("--need", "8G").take(3 * GIB)
    other = machine.untracked_job().take(GIB, ordinal=1)
    terminal.open(machine)
    user = getpass.getuser()[:8]
    terminal.shows(rf"^  0 +{job.pid} {user} +3\.25 GiB +3\.00 GiB +3\.00 GiB +\d+s ago tenant")
    terminal.shows(rf"^  1 +{other.pid} {user} +1\.25 GiB +- +- +- tenant")
    terminal.shows(r"█+▒+·+ \+ 4\.75 GiB claimed")
    terminal.press("Down", "Enter")
    terminal.shows("started with gpualloc run")
    terminal.press("Up", "Enter")
    terminal.shows(rf"3\.00 GiB +3\.00 GiB +{job.pid} tenant[\s\S]*3\.00 GiB +3\.00 GiB +tenant\.c:\d+ load_weights")
    job.finish()
    terminal.shows("The process has ended")
    terminal.press("Escape")
    terminal.shows(r"1 process$[\s\S]*Enter open")


def test_history_shows_memory_that_came_and_went(new_machine, terminal):
    machine = new_machine("1x16GiB")
    terminal.open(machine)
    machine.fill(15 * GIB)
    terminal.shows("▁█+$")
    machine.fill()
    terminal.shows("█▁+$")


def test_processes_can_be_sorted_and_reversed(new_machine, terminal):
    machine = new_machine("3x16GiB")
    machine.fill(2 * GIB, GIB, 3 * GIB)
    terminal.open(machine)
    for key, order, cards in ("Up", "GPU", "012"), ("s", "memory", "201"), ("r", "memory, reversed", "102"):
        terminal.press(key)
        terminal.shows("".join(rf" 900000{card} .*\n.*" for card in cards) + rf"[\s\S]*sort: {order}$")


def test_a_process_name_cannot_command_the_terminal(new_machine, terminal, tmp_path):
    machine = new_machine("1x16GiB")
    machine.job(command=[shutil.copy(machine.tenant, tmp_path / "\x1b]2;x\x07")]).take(MIB)
    terminal.open(machine)
    terminal.shows(re.escape(r"\u{1b}]2;x\u{7}"))
    terminal.press("Enter")
    terminal.shows(re.escape(r"\u{1b}]2;x\u{7}") + r"[\s\S]*Thread")
    assert terminal.ask("pane_title") != "x"


@pytest.mark.parametrize(("before", "coloured"), [("", True), ("NO_COLOR=1", False)])
def test_there_is_colour_unless_it_is_refused(new_machine, terminal, before, coloured):
    terminal.open(new_machine("1x16GiB"), before)
    assert bool(re.search(r"\x1b\[(\d+;)*3[0-8][;m]", terminal.tmux("capture-pane", "-p", "-e"))) == coloured


@pytest.mark.parametrize("ending", ["q", "C-c", signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_the_terminal_is_restored_however_it_ends(new_machine, terminal, ending):
    terminal.open(new_machine("1x16GiB"))
    assert not terminal.is_restored()
    pid = terminal.top_pid()
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(pid, ending)
    eventually(lambda: not Path(f"/proc/{pid}").exists())
    eventually(terminal.is_restored)
    terminal.press("echo status $?", "Enter")
    terminal.shows(f"status {0 if isinstance(ending, str) else 128 + ending}$")


def test_ctrl_z_gives_the_terminal_back_and_fg_redraws(new_machine, terminal):
    terminal.open(new_machine("1x16GiB"))
    terminal.press("C-z")
    terminal.shows("Stopped")
    assert terminal.is_restored()
    terminal.press("fg", "Enter")
    terminal.shows(r"\Agpualloc top[\s\S]*Simulated GPU[\s\S]*q quit")
    terminal.press("q")
    eventually(terminal.is_restored)


def test_in_a_pipe_it_points_to_devices(new_machine):
    assert "devices --watch" in new_machine("1x16GiB")("top", status=2).stderr
