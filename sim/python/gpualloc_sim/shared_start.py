"""Lets the tries of `gpualloc fit` share a program's start.

Tries differ only in their arguments, so they are alike until the program first reads those. It is paused there, and
each try is a fork of it. A program that a fork would not copy truly just goes on, as one try.
cli/src/fit/shared_start.rs is the other end.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# cli/src/track/job/descendants.rs knows gpualloc's own processes by the start of their names.
PAUSED_NAME = b"gpualloc-paused"
PR_SET_PDEATHSIG, PR_SET_NAME, PR_GET_NAME = 1, 15, 16
# jemalloc, which PyArrow brings, does without this thread in a forked child.
NEEDLESS_THREAD = "jemalloc_bg_thd\n"
# Every method of a list that could tell one try's arguments from another's.
READERS = set(vars(list)) - set(vars(object)) - {"__len__", "__class_getitem__"} | {"__eq__", "__ne__", "__repr__"}


class Arguments(list[str]):
    """`sys.argv`, which tells when it is first used."""

    def __radd__(self, other: list[str]) -> list[str]:
        return other + self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.copy(),)


def start(offer: str) -> None:
    """`offer` has a socket's descriptor, the watcher's PID, and the count and checksum of the command's words."""
    channel, watcher, count, checksum = map(int, offer.split())
    if os.getppid() != watcher:
        return
    import zlib

    # A shell script in between may have put the value elsewhere too.
    with open("/proc/self/cmdline", "rb") as file:
        program, *words = file.read().split(b"\0")[:-1][-count:]
    if zlib.adler32(b"\0".join([os.path.basename(program), *words])) != checksum:
        return
    os.set_inheritable(channel, False)
    arguments, inherited = Arguments(sys.argv), descriptors()
    sys.argv = arguments

    def reader(name: str) -> Callable[..., Any]:
        def read(self: Arguments, *given: Any, **named: Any) -> Any:
            is_about_program = name in ("__getitem__", "__setitem__") and given[0] == 0
            seeks_word = name == "__contains__" and not any(map(str.isdigit, str(given[0])))
            if not is_about_program and not seeks_word:
                for each in READERS:
                    delattr(Arguments, each)
                share(channel, arguments, inherited)
            return getattr(list, name)(self, *given, **named)

        return read

    for name in READERS:
        setattr(Arguments, name, reader(name))


def share(channel: int, arguments: list[str], inherited: set[int]) -> None:
    """Returns in each try, with that try's arguments."""
    import atexit
    import ctypes
    import gc
    import json
    import random
    import signal

    def tell(message: Any) -> None:
        os.write(channel, json.dumps(message).encode() + b"\n")

    def receive() -> Any:
        with open(channel, closefd=False) as lines:
            return json.loads(lines.readline() or "null")

    if positions_if_copyable(inherited) is None:
        return os.close(channel)
    # Python's own words, such as the code after `-c`, have been used by now.
    tell({"offers": len(arguments) - 1})
    if not receive():
        return os.close(channel)
    settings = import_compiler()
    positions, draws = positions_if_copyable(inherited), random.getstate()
    if positions is None:
        tell("differs")
        os._exit(1)
    libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(16)
    libc.prctl(PR_GET_NAME, name)
    libc.prctl(PR_SET_NAME, PAUSED_NAME)
    tell("paused")
    while words := receive():
        for descriptor, position in positions.items():
            os.lseek(descriptor, position, os.SEEK_SET)
        if not (child := fork()):
            break
        tell({"ended": os.waitpid(child, 0)[1]})
    else:
        os._exit(1)

    libc.prctl(PR_SET_NAME, name)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    ctypes.CDLL("libcuda.so.1").gpualloc_sim_take_over()
    random.setstate(draws)
    # Python's last collections would go through all that has been imported, and copy each page of it.
    atexit.register(gc.freeze)
    for place, word in enumerate(reversed(words), 1):
        for listed in arguments, getattr(sys, "orig_argv", []):
            if place < len(listed):
                listed[-place] = os.fsdecode(bytes(word))
    store = os.putenv

    def store_unless_too_late(name: Any, value: Any) -> None:
        if settings.get(os.fsdecode(name), os.fsdecode(value)) != os.fsdecode(value):
            tell("differs")
            os._exit(1)
        store(name, value)

    os.putenv = store_unless_too_late


def import_compiler() -> dict[str, str | None]:
    """PyTorch imports it with the first optimizer, which doubles its start. Gives the variables that it read."""
    import contextlib

    frame: Any = sys._getframe()
    while frame and "importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    # What is still being imported may be something that the compiler needs.
    if frame or "torch.optim" not in sys.modules:
        return {}
    names, look_up = set(), type(os.environ).__getitem__

    def noting(environment: os._Environ[str], name: str) -> str:
        names.add(name)
        return look_up(environment, name)

    type(os.environ).__getitem__ = noting  # type: ignore[method-assign]
    # The program gets the error again if it needs the compiler.
    with contextlib.suppress(Exception):
        __import__("torch._dynamo")
    type(os.environ).__getitem__ = look_up  # type: ignore[method-assign]
    return {name: os.environ.get(name) for name in names if isinstance(name, str)}


def fork() -> int:
    """One after which PyTorch still lets the child use CUDA."""
    import ctypes
    import warnings

    is_copying = ctypes.c_bool.in_dll(ctypes.CDLL(None), "gpualloc_sim_is_copying")
    is_copying.value = True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    is_copying.value = False
    return child


def descriptors() -> set[int]:
    # One of them is that of the listing, and is closed again.
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


def positions_if_copyable(inherited: set[int]) -> dict[int, int] | None:
    """Where each open file stands. None if forks would lack something of this process, or share it with each other."""
    import ctypes
    import stat
    import threading

    def read(path: str) -> str:
        with open(path, errors="replace") as file:
            return file.read()

    ledger = os.path.realpath(os.environ["GPUALLOC_SIM_MACHINE"])
    shares_memory = any(" rw-s " in line and ledger not in line for line in read("/proc/self/maps").splitlines())
    if shares_memory or threading.active_count() > 1 or ctypes.CDLL("libcuda.so.1").gpualloc_sim_holds_memory():
        return None
    positions = {}
    for descriptor in descriptors() - inherited:
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISREG(mode):
            positions[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
        elif not stat.S_ISCHR(mode):
            return None
    # A pool that is ready for forks, as OpenBLAS's is, ends its threads at the first.
    if not (child := fork()):
        os._exit(1)
    try:
        os.waitpid(child, 0)
        threads = [read(f"/proc/self/task/{thread}/comm") for thread in os.listdir("/proc/self/task")]
    # The program ignores SIGCHLD, or has a thread that has just ended.
    except OSError:
        return None
    return positions if len(threads) - threads.count(NEEDLESS_THREAD) == 1 else None
