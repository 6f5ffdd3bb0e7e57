"""Finds the user's own code that is running, as syntax, with the values of its variables."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import inspect
import linecache
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple

from gpualloc_sim import reads

Block = list[ast.stmt]
Generator = weakref.ref[Any]
LOOPS = ast.For, ast.While


class Scope(NamedTuple):
    """It may hold tensors, so it must not be kept, not even in a cycle."""

    file: str
    names: dict[str, Any]


class Running(NamedTuple):
    scope: Scope
    body: Block
    # The statements around the running line, outermost first, each with those that follow it in its block.
    around: list[tuple[ast.stmt, Block]]


@functools.cache
def _tree(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    # The file has been edited since the program began.
    except (SyntaxError, ValueError):
        return ast.parse("")


@functools.cache
def _body(file: str, name: str, line: int) -> Block:
    if name == "<module>":
        return _tree(file).body
    functions = (node for node in ast.walk(_tree(file)) if isinstance(node, ast.FunctionDef) and node.name == name)
    firsts = ((each.decorator_list[0] if each.decorator_list else each, each.body) for each in functions)
    return next((body for first, body in firsts if first.lineno == line), [])


def body_of(code: CodeType) -> Block:
    """Empty unless it is the user's own."""
    return _body(code.co_filename, code.co_name, code.co_firstlineno) if reads.is_users(code.co_filename) else []


def blocks_of(statement: ast.stmt) -> list[Block]:
    """Without its handlers of errors."""
    return [block for name in ("body", "orelse", "finalbody") if (block := getattr(statement, name, None))]


def _around(block: Block, line: int) -> Iterator[tuple[ast.stmt, Block]]:
    for index, statement in enumerate(block):
        if statement.lineno <= line <= (statement.end_lineno or 0):
            yield statement, block[index + 1 :]
            for inner in blocks_of(statement):
                yield from _around(inner, line)
            return


def _variables(frame: FrameType) -> dict[str, Any]:
    own = frame.f_locals
    names = {**frame.f_globals, **own}
    # Before Python 3.13 the frame keeps this copy, which would keep its tensors alive. If more than the frame, `own`
    # and this call refer to it, the program has it from `locals()`.
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(own) is dict and sys.getrefcount(own) <= 3:
        own.clear()
    return names


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Reading makes many objects. A collection that they set off would free the program's garbage early."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _users(frames: Iterable[FrameType | None]) -> Iterator[Running]:
    for frame in frames:
        if frame and (body := body_of(frame.f_code)):
            yield Running(Scope(frame.f_code.co_filename, _variables(frame)), body, list(_around(body, frame.f_lineno)))


def running() -> list[Running]:
    """Outermost first."""
    return list(_users(frame for frame, _ in traceback.walk_stack(sys._getframe(1))))[::-1]


def generators() -> list[Generator]:
    """The user's own, which may be making the batches."""
    return [weakref.ref(each) for each in gc.get_objects() if type(each) is GeneratorType and body_of(each.gi_code)]


def paused(found: list[Generator]) -> list[Running]:
    return list(_users(getattr(each(), "gi_frame", None) for each in found))


def called(function: Any, args: list[Any], kwargs: dict[str, Any], unknown: Any) -> tuple[Scope, Block] | None:
    """What a call would run, if that is the user's own function. Its other variables are `unknown`."""
    # PyTorch's modules are called through this.
    function = function.forward if inspect.isfunction(getattr(type(function), "forward", None)) else function
    args = [function.__self__, *args] if inspect.ismethod(function) else args
    plain = inspect.unwrap(getattr(function, "__func__", function)) if inspect.isroutine(function) else None
    if not inspect.isfunction(plain) or not (body := body_of(plain.__code__)):
        return None
    try:
        signature = inspect.signature(plain)
        given = signature.bind_partial(*args, **{name: kwargs[name] for name in kwargs if name in signature.parameters})
        cells = {name: cell.cell_contents for name, cell in zip(plain.__code__.co_freevars, plain.__closure__ or ())}
    except (TypeError, ValueError):
        return None
    given.apply_defaults()
    names = {**plain.__globals__, **cells, **dict.fromkeys(plain.__code__.co_varnames, unknown), **given.arguments}
    return Scope(plain.__code__.co_filename, names), body
