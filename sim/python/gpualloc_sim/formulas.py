"""Turns the user's statements that may take memory into formulas that say when they run. It runs none of them.

In a formula each variable has a name of its own, whose present value is kept beside it. Its result is false where the
statement does not run. Otherwise it is true, or a whole number that the statement works out, such as a length.
"""

from __future__ import annotations

import ast
import bisect
import contextlib
import copy
import math
import numbers
import os
import re
import sys
from typing import Any

from gpualloc_sim import source
from gpualloc_sim.source import Block, Scope

# How many calls deep the user's own functions are read.
DEEPEST = 3
# The value of what cannot be told without running it. Any object that is not plain data stands as `...`.
UNKNOWN: Any = object()
# A formula may raise these, as the program would.
ERRORS = ArithmeticError, LookupError, TypeError, ValueError
VARIABLE = r"_\d+_"
OPERATIONS = ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.Subscript
ARITHMETIC = {
    **{function.__name__: function for function in (abs, int, max, min, round)},
    **{function.__name__: function for function in (math.ceil, math.floor, bisect.bisect_left, bisect.bisect_right)},
    "bisect": bisect.bisect,
}
# Calls that log, count or tidy up. Any other may take memory.
HARMLESS = re.compile(
    r"(math|time|os|sys|gc|json|logging|shutil|np|numpy|plt|wandb|mlflow|torch\.cuda)\..*|torch\.(save|no_grad)|"
    r"print|open|range|enumerate|len|float|str|dict|sum|vars|isinstance|abs|int|max|min|round|Path|"
    r"(.*\.)?(log|log_dict|info|debug|warning|print|write|flush|close|finish|format|join|append|items?|mkdir|"
    r"add_scalars?|set_postfix|set_description|get_last_lr|barrier|destroy_process_group)"
)
# These copy straight to the host, unless the model is in shards.
SAVING = re.compile(r".*\.(state_dict|save_pretrained)")


def _has_ranks() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def _has_epoch(node: ast.expr) -> bool:
    return any(getattr(part, "attr", None) in ("epoch", "current_epoch") for part in ast.walk(node))


def _as_plain(value: Any) -> Any:
    if type(value) in (tuple, list, set):
        is_plain = len(value) <= 100 and all(type(each) in (int, float, str) for each in value)
        return copy.copy(value) if is_plain else ...
    if value is None or type(value) in (bool, int, float, str):
        return value
    return int(value) if isinstance(value, numbers.Integral) else ...


def _look_up(node: ast.expr, scope: Scope) -> Any:
    """The value of a variable, or of its attribute, entry or length."""
    # A property or a length is the program's own code, and may raise anything.
    with contextlib.suppress(Exception):
        if isinstance(node, ast.Name):
            return scope.names[node.id]
        if isinstance(node, ast.Attribute):
            return getattr(_look_up(node.value, scope), node.attr)
        if isinstance(node, ast.Subscript) and isinstance(entries := _look_up(node.value, scope), dict):
            return entries.get(ast.literal_eval(node.slice), UNKNOWN)
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "len":
            return len(_look_up(node.args[0], scope))
    return UNKNOWN


class Formulas:
    def __init__(self) -> None:
        # By the formula: the statement's place.
        self.places: dict[str, str] = {}
        self.values: dict[str, Any] = {}
        # Whether a trainer's count of epochs decides anything.
        self.has_epoch = False
        # Of the outermost loop, after this one. It is 0 if the loop does not say.
        self.rounds_left = 0

    def note_end(self, loop: ast.stmt, scope: Scope) -> None:
        if not isinstance(loop, ast.For) or not isinstance(call := loop.iter, ast.Call) or not call.args:
            return
        if ast.unparse(call.func).endswith("tqdm") and isinstance(call.args[0], ast.Call):
            call = call.args[0]
        if ast.unparse(call.func) in ("range", "trange", "tqdm.trange") and len(call.args) in (1, 2):
            stop, now = self._value(call.args[-1], scope, ()), _look_up(loop.target, scope)
            self.rounds_left = stop - now - 1 if type(stop) is type(now) is int else 0

    def result(self, formula: str | None) -> Any:
        try:
            return eval(formula, {**ARITHMETIC, **self.values}) if formula else UNKNOWN
        except ERRORS:
            return UNKNOWN

    def add(self, block: Block, scope: Scope, guards: tuple[str, ...] = (), calls: tuple[ast.AST, ...] = ()) -> None:
        """`guards` hold wherever the block runs, and `calls` have led to it."""
        for statement in block:
            if isinstance(statement, ast.If):
                self.has_epoch |= _has_epoch(statement.test)
                test = self._condition(statement.test, scope, calls)
                holds, fails = ((*guards, test), (*guards, f"(not {test})")) if test else (guards, guards)
                self.add(statement.body, scope, holds, calls)
                self.add(statement.orelse, scope, fails, calls)
                if isinstance(statement.body[-1], (ast.Return, ast.Continue, ast.Break, ast.Raise)):
                    guards = fails
            elif not isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.Raise, ast.Assert)):
                self._add_own_part(statement, scope, guards, calls)
                for inner in source.blocks_of(statement):
                    self.add(inner, scope, guards, calls)

    def _note(self, place: str, guards: tuple[str, ...], result: str) -> None:
        self.places.setdefault(" and ".join([*guards, result]), place)

    def _add_own_part(self, node: ast.stmt, scope: Scope, guards: tuple[str, ...], calls: tuple[ast.AST, ...]) -> None:
        place = f"{os.path.basename(scope.file)}:{node.lineno}"
        parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, (ast.expr, ast.withitem)))
        for part in parts:
            self._add_calls(part, place, scope, guards, calls)
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.Return)) and node.value:
            self.has_epoch |= _has_epoch(node.value)
            self._add_number(node.value, place, scope, guards, calls)
            # A function that is only read has no variables but those that are worked out here.
            if calls and isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                scope.names[target.id] = self._value(node.value, scope, calls)
        if isinstance(node, ast.AugAssign) and guards and type(_look_up(node.target, scope)) is int:
            self._note(place, guards, "True")

    def _add_number(
        self, node: ast.expr, place: str, scope: Scope, guards: tuple[str, ...], calls: tuple[ast.AST, ...]
    ) -> None:
        formula = self._condition(node, scope, calls)
        if type(result := self.result(formula)) in (bool, int, tuple):
            self._note(place, guards, str(formula))
        if type(result) is bool:
            self._note(place, guards, f"(not {formula})")
        # A weight that leaves zero switches something on.
        elif type(result) is float and isinstance(node, ast.IfExp) and not guards:
            self._note(place, guards, f"{formula} != 0")

    def _add_calls(
        self, node: ast.AST, place: str, scope: Scope, guards: tuple[str, ...], calls: tuple[ast.AST, ...]
    ) -> None:
        if isinstance(node, ast.IfExp) and (test := self._condition(node.test, scope, calls)):
            self._add_calls(node.body, place, scope, (*guards, test), calls)
            return self._add_calls(node.orelse, place, scope, (*guards, f"(not {test})"), calls)
        for child in ast.iter_child_nodes(node):
            self._add_calls(child, place, scope, guards, calls)
        if not isinstance(node, ast.Call):
            return None
        args = [self._value(each, scope, calls) for each in node.args]
        kwargs = {each.arg: self._value(each.value, scope, calls) for each in node.keywords if each.arg}
        own = source.called(_look_up(node.func, scope), args, kwargs, UNKNOWN)
        if own and len(calls) < DEEPEST:
            return self.add(own[1], own[0], guards, (*calls, node))
        name = ast.unparse(node.func)
        if own or not (HARMLESS.fullmatch(name) or (SAVING.fullmatch(name) and not _has_ranks())):
            self._note(place, guards, "True")
            for each in [*node.args, *(keyword.value for keyword in node.keywords)]:
                self.has_epoch |= _has_epoch(each)
                if not isinstance(each, (ast.Constant, ast.Name, ast.Attribute)):
                    self._add_number(each, place, scope, guards, calls)
        return None

    def _value(self, node: ast.expr, scope: Scope, calls: tuple[ast.AST, ...]) -> Any:
        found = _look_up(node, scope)
        return self.result(self._formula(node, scope, calls)) if found is UNKNOWN else found

    def _condition(self, node: ast.expr, scope: Scope, calls: tuple[ast.AST, ...]) -> str | None:
        """Without the parts that cannot be told."""
        if isinstance(node, ast.BoolOp):
            known = list(filter(None, (self._condition(each, scope, calls) for each in node.values)))
            return f"({(' and ' if isinstance(node.op, ast.And) else ' or ').join(known)})" if known else None
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            opposite = self._condition(node.operand, scope, calls)
            return opposite and f"(not {opposite})"
        formula = self._formula(node, scope, calls)
        return None if self.result(formula) is UNKNOWN else formula

    def _formula(self, node: ast.expr, scope: Scope, calls: tuple[ast.AST, ...]) -> str | None:
        try:
            return f"({ast.unparse(self._renamed(node, scope, calls))})"
        except LookupError:
            return None

    def _renamed(self, part: Any, scope: Scope, calls: tuple[ast.AST, ...]) -> Any:
        if isinstance(part, list):
            return [self._renamed(each, scope, calls) for each in part]
        if not isinstance(part, ast.expr) or isinstance(part, ast.Constant):
            return part
        if (value := _look_up(part, scope)) is not UNKNOWN:
            name = f"_{abs(hash((*calls, part)))}_"
            self.values[name] = _as_plain(value)
            return ast.Name(name, ast.Load())
        if isinstance(part, ast.Call) and not part.keywords:
            name = re.sub(r"^(math|bisect)\.", "", ast.unparse(part.func))
            if name in ARITHMETIC:
                return ast.Call(ast.Name(name, ast.Load()), self._renamed(part.args, scope, calls), [])
        if isinstance(part, OPERATIONS):
            return type(part)(**{name: self._renamed(field, scope, calls) for name, field in ast.iter_fields(part)})
        raise LookupError
