"""Calls a function with each new reading of the machine's GPUs."""

from __future__ import annotations

import atexit
import os
import select
import threading
from subprocess import DEVNULL, PIPE, Popen
from typing import Callable

from . import _command
from ._devices import Gpu, parse


class Watch:
    """What `watch` gives. As a context manager, it stops at the end of the block."""

    def __init__(self, callback: Callable[[list[Gpu]], object], arguments: list[str]) -> None:
        self._callback = callback
        self._stopped = threading.Event()
        self._unread = b""
        self._owner = os.getpid()
        # A session of its own keeps Ctrl-C from it. If this process dies, so does the pipe, and that ends it.
        command = [_command.path(), *arguments]
        self._child = Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, bufsize=0, start_new_session=True)
        try:
            first = self._newest()
        except BaseException:
            self._close()
            raise
        self._thread = threading.Thread(target=self._run, args=(first,), name="gpualloc.watch", daemon=True)
        atexit.register(self.stop)
        self._thread.start()

    def stop(self) -> None:
        """Ends the watch. Once this returns, the callback is not called again."""
        if os.getpid() != self._owner:
            return
        self._stopped.set()
        self._child.kill()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _run(self, reading: bytes | None) -> None:
        try:
            while reading is not None:
                self._callback(parse(reading))
                reading = self._newest()
        finally:
            atexit.unregister(self.stop)
            self._close()

    def _newest(self) -> bytes | None:
        """Waits for a reading. Those that piled up behind a slow callback are dropped. None once stopped."""
        assert self._child.stdout and self._child.stderr
        waiting = select.poll()
        waiting.register(self._child.stdout, select.POLLIN)
        while b"\n" not in self._unread or waiting.poll(0):
            more = os.read(self._child.stdout.fileno(), 1 << 20)
            if self._stopped.is_set():
                return None
            if not more:
                raise _command.failure(self._child.wait(), self._child.stderr.read())
            self._unread += more
        *_, line, self._unread = self._unread.split(b"\n")
        return line

    def _close(self) -> None:
        with self._child:
            self._child.kill()


def watch(
    callback: Callable[[list[Gpu]], object] = print, interval: float = 1.0, *, simulate: str | None = None
) -> Watch:
    """Calls `callback` on another thread with what `devices` returns, at once and then every `interval` seconds.

    Each GPU's `peak_used_bytes` is the most that was seen since the start. An exception in `callback` ends the watch.
    """
    if not callable(callback):
        raise TypeError(f"the callback must be a function, not {callback!r}")
    return Watch(callback, ["devices", "--json", *_command.flags(watch=interval, simulate=simulate)])
