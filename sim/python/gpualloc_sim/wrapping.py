"""Runs code of the simulator's around a method of a library's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str, count: int = 1) -> Callable[[Callable[..., Any]], None]:
    """The decorated function gets one that makes the call, and the first `count` arguments.

    A version of the library that lacks the method, or that passes fewer arguments by position, runs as it is.
    """

    def install(outer: Callable[..., Any]) -> None:
        if (method := getattr(owner, name, None)) is None:
            return

        @functools.wraps(method)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            run = functools.partial(method, *args, **kwargs)
            return outer(run, *args[:count]) if len(args) >= count else run()

        setattr(owner, name, wrapper)

    return install
