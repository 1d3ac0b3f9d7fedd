"""A short cut for the few YAML shapes that most front matter keeps to. The full parser takes over 1 ms for a skill.

It never judges a text: whatever is unusual or wrong is left to `read_yaml`.
"""

import re
from collections.abc import Callable
from typing import Any

_MAX_LINES, _MAX_DEPTH = 200, 6
_UNUSUAL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]| \n")
_KEY = re.compile(r"(\w[\w-]{0,99}):(?: +(.+))?")
_QUOTED = r""""[^"\\]*"|'[^']*'"""
_SCALAR = re.compile(rf"{_QUOTED}|[\w(/$~](?:[^:#]|:(?! |$)|(?<! )#)*+")
_ITEM = re.compile(rf"{_QUOTED}|\w[\w./+<>=-]*+(?: [\w./+<>=-]++)*+")
_LIST = re.compile(rf"\[(?:(?:{_ITEM.pattern})(?:, *(?:{_ITEM.pattern})){{0,40}})?\]")

Braces = Callable[[str], Any]


class _NotSimple(Exception):
    pass


def read_simple(text: str, braces: Braces) -> Any:
    """The value, or None. `braces` reads a top-level key's `{...}`, and gives None if it cannot."""
    if not text.endswith("\n") or text.count("\n") > _MAX_LINES or _UNUSUAL.search(text):
        return None
    try:
        return _block(text.strip("\n").split("\n"), 0, braces)
    except _NotSimple:
        return None


def _block(lines: list[str], depth: int, braces: Braces) -> Any:
    """A list of scalars, or a mapping."""
    lines = _dedented(lines)
    if depth > _MAX_DEPTH or not lines[0]:
        raise _NotSimple
    if all(line.startswith("- ") for line in lines):
        return [_scalar(line[2:]) for line in lines]
    entries: list[tuple[str, str, list[str]]] = []
    for line in lines:
        if key := _KEY.fullmatch(line):
            entries.append((key[1], key[2] or "", []))
        elif entries and (not line or line.startswith(" ") or (line.startswith("- ") and not entries[-1][1])):
            entries[-1][2].append(line)
        else:
            raise _NotSimple
    return {name: _value(head, below, depth, braces) for name, head, below in entries}


def _value(head: str, below: list[str], depth: int, braces: Braces) -> Any:
    while below and not below[-1]:
        below.pop()
    whole = "\n".join([head, *below]).lstrip(" \n")
    if not depth and whole.startswith("{") and (value := braces(whole)) is not None:
        return value
    if not below:
        return head and _scalar(head)
    if not head:
        return _block(below, depth + 1, braces)
    lines, end = _dedented(below), "" if head.endswith("-") else "\n"
    if head in ("|", "|-") and lines[0]:
        return "\n".join(lines) + end
    if head in (">", ">-") and all(line and line[0] != " " for line in lines):
        return " ".join(lines) + end
    raise _NotSimple


def _dedented(lines: list[str]) -> list[str]:
    margin = " " * (len(lines[0]) - len(lines[0].lstrip(" ")))
    if not all(line.startswith(margin) for line in lines if line):
        raise _NotSimple
    return [line.removeprefix(margin) for line in lines]


def _scalar(text: str) -> str | list[str]:
    if _LIST.fullmatch(text):
        return [_unquoted(item) for item in _ITEM.findall(text)]
    if _SCALAR.fullmatch(text):
        return _unquoted(text)
    raise _NotSimple


def _unquoted(text: str) -> str:
    return text[1:-1] if text[0] in "\"'" else text
