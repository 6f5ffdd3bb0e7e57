"""Waits for other processes, always with a time limit."""

import contextlib
import os
import select
import time
from pathlib import Path

PATIENCE_S = 90


def eventually(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def state_of(pid):
    """As ps shows it: T is stopped, and Z has ended."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1].decode()
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def read_line(pipe):
    """Takes nothing past the line, so that waiting on the pipe stays right."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([pipe], [], [], PATIENCE_S)[0], f"nothing came after {line}"
        byte = os.read(pipe.fileno(), 1)
        assert byte, f"the pipe closed after {line}"
        line += byte
    return line.decode(errors="replace")


def working_in(folder):
    """The names of the live processes whose working folder it is."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cwd").readlink() == folder and state_of(process.name) != "Z":
                found.append((process / "comm").read_text().strip())
    return found
