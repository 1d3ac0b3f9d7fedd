"""A step's `if`: comparisons of inputs and earlier steps, joined by and, or and not. It is parsed, never run."""

import ast
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from madang.core.errors import MadangError
from madang.formats.templates import as_words

LookUp = Callable[[str], Any]
_WORDS = {"true": True, "false": False, "null": None}
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_COMPARISONS = (ast.Eq, ast.NotEq, ast.In, ast.NotIn, *_ORDER)
_EXAMPLE = 'Write something like: steps.check.output == "yes" and steps.count.json.total > 0'
_MAX_CHARS = 500


def paths_in(condition: str) -> list[str]:
    """What the condition reads. Raises MadangError if it is not one."""
    return list(_paths(_parsed(condition)))


def holds(condition: str, look_up: LookUp) -> bool:
    return _truth(_value(_parsed(condition), look_up))


def _parsed(condition: str) -> ast.expr:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if len(condition) <= _MAX_CHARS:
            return ast.parse(condition.strip().replace("\n", " "), mode="eval").body
    raise MadangError(f"`{condition[:80]}` is not a condition. {_EXAMPLE}")


def _path(node: ast.expr) -> str | None:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=inner, attr=name) | ast.Subscript(value=inner, slice=ast.Constant(value=str(name))):
            return (start := _path(inner)) and f"{start}.{name}"
        case ast.Subscript(value=inner, slice=ast.Constant(value=int(index))):
            return (start := _path(inner)) and f"{start}[{index}]"
    return None


def _paths(node: ast.expr) -> Iterator[str]:
    match node:
        case ast.BoolOp(values=parts) | ast.List(elts=parts):
            for part in parts:
                yield from _paths(part)
        case ast.Compare(left=left, ops=[comparison], comparators=[right]) if isinstance(comparison, _COMPARISONS):
            yield from (*_paths(left), *_paths(right))
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            yield from _paths(inner)
        case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
            pass
        case _ if path := _path(node):
            yield from [] if path in _WORDS else [path]
        case _:
            raise MadangError(f"`{ast.unparse(node)[:80]}` cannot be part of a condition. {_EXAMPLE}")


def _value(node: ast.expr, look_up: LookUp) -> Any:
    match node:
        case ast.BoolOp(op=joint, values=parts):
            return (all if isinstance(joint, ast.And) else any)(_truth(_value(part, look_up)) for part in parts)
        case ast.List(elts=parts):
            return [_value(part, look_up) for part in parts]
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            return _compare(comparison, _value(left, look_up), _value(right, look_up))
        case ast.UnaryOp(op=ast.Not(), operand=inner):
            return not _truth(_value(inner, look_up))
    if path := _path(node):
        return _WORDS[path] if path in _WORDS else look_up(path)
    return ast.literal_eval(node)


def _compare(comparison: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(comparison, ast.Eq | ast.NotEq):
        return _same(left, right) == isinstance(comparison, ast.Eq)
    if isinstance(comparison, ast.In | ast.NotIn):
        if isinstance(right, list | dict):
            return any(_same(left, it) for it in right) == isinstance(comparison, ast.In)
        return (as_words(left) in as_words(right)) == isinstance(comparison, ast.In)
    first = _number(left)
    second = _number(right)
    if first is None or second is None:
        odd = as_words(left if first is None else right)[:60]
        raise MadangError(f"its condition compares {odd!r}, which is not a number")
    return bool(_ORDER[type(comparison)](first, second))


def _same(left: Any, right: Any) -> bool:
    """A command's output is text, so "3" equals 3."""
    if type(left) in (int, float) or type(right) in (int, float):
        return _number(left) == _number(right)
    return as_words(left) == as_words(right)


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None


def _truth(value: Any) -> bool:
    return value.strip().lower() not in ("", "false", "no", "0") if isinstance(value, str) else bool(value)
