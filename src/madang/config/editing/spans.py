"""Changes one value in JSON5 text, and leaves every other character as it was."""

import json
import re
from typing import Any

from madang.config.json5 import Span, read_spans
from madang.config.keys import KeyPath, show_key
from madang.core.errors import MadangError

_WIDTH = 100
_REST_OF_LINE = re.compile(r"(?:[ \t]|/\*[^\r\n]*?\*/)*+(?://[^\r\n]*)?(?=[\r\n])")


def with_value(text: str, path: KeyPath, value: Any) -> str:
    span = read_spans(text)
    style = _Style(text, span)
    for depth, step in enumerate(path):
        if child := span.child(step):
            span = child
            continue
        opener = text[span.value_start]
        if opener == "[" and str(step) != str(len(span.children)):
            raise MadangError(f"{show_key(path[:depth])} is a list; its next free position is {len(span.children)}.")
        if opener in "{[":
            return _append(text, span, None if opener == "[" else str(step), nested(path[depth + 1 :], value), style)
        if text[span.value_start : span.end] != "null":
            raise MadangError(f"{show_key(path[:depth])} is a single value, with no keys in it. Set it whole.")
        value = nested(path[depth:], value)
        break
    return text[: span.value_start] + style.render(value, _indent(text, span.start)) + text[span.end :]


def without_value(text: str, path: KeyPath) -> str:
    parent = span = read_spans(text)
    for step in path:
        if not (child := span.child(step)):
            return text
        parent = span
        span = child
    before = text[: span.start]
    after = text[span.end :]
    if span.comma is not None:
        after = text[span.end : span.comma] + text[span.comma + 1 :]
    elif len(parent.children) > 1 and (comma := parent.children[-2].comma):
        before = before[:comma] + before[comma + 1 :]
    if _starts_line(text, span.start) and (blank := re.match(r"[ \t]*\r?\n", after)):
        return before.rstrip(" \t") + after[blank.end() :]
    return before + after.lstrip(" \t")


def with_key(text: str, path: KeyPath, name: str) -> str:
    """The value at that path, which must be there, under another key."""
    span = root = read_spans(text)
    for step in path:
        if not (child := span.child(step)):
            raise MadangError(f"{show_key(path)} is not set.")
        span = child
    return text[: span.start] + _Style(text, root).key(name) + text[span.value_start :]


def nested(path: KeyPath, value: Any) -> Any:
    for step in reversed(path):
        value = [value] if step == 0 else {str(step): value}
    return value


class _Style:
    """New text follows the file: its line ends, its indent, and quoted keys if it is plain JSON."""

    def __init__(self, text: str, root: Span) -> None:
        first = root.children[0].start if root.children else None
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.step = (first and _indent(text, first)) or "  "
        self.plain_json = first is not None and text[first] == '"'

    def key(self, name: str) -> str:
        bare = not self.plain_json and re.fullmatch(r"[A-Za-z_$][A-Za-z0-9_$]*", name)
        return f"{name if bare else _literal(name)}: "

    def render(self, value: Any, indent: str) -> str:
        if not value or not isinstance(value, dict | list):
            return _literal(value)
        inner = indent + self.step
        if isinstance(value, dict):
            items = [self.key(name) + self.render(item, inner) for name, item in value.items()]
            line = "{ " + ", ".join(items) + " }"
        else:
            items = [self.render(item, inner) for item in value]
            line = "[" + ", ".join(items) + "]"
        # Sections get a line for each key, so that later edits do not pile up on one line.
        flat = not any(isinstance(item, dict) for item in (value.values() if isinstance(value, dict) else value))
        if flat and len(inner + line) <= _WIDTH and "\n" not in line:
            return line
        body = f",{self.newline}".join(inner + item for item in items) + ("" if self.plain_json else ",")
        return self.newline.join([line[0], body, indent + line[-1]])


def _append(text: str, parent: Span, key: str | None, value: Any, style: _Style) -> str:
    last = parent.children[-1] if parent.children else None
    outer = _indent(text, parent.start)
    indent = _indent(text, last.start) if last and _starts_line(text, last.start) else outer + style.step
    item = ("" if key is None else style.key(key)) + style.render(value, indent)
    end = parent.value_start + 1 if not last else last.end if last.comma is None else last.comma + 1
    comma = "," if last and last.comma is None else ""
    trailing = "," if (last.comma is not None if last else not style.plain_json) else ""
    if rest := _REST_OF_LINE.match(text, end):
        # A comment at the end of the line stays with the value that it is about.
        return text[:end] + comma + rest[0] + style.newline + indent + item + trailing + text[rest.end() :]
    if last:
        return f"{text[:end]}{comma} {item}{trailing}{text[end:]}"
    return text[:end] + style.newline + indent + item + trailing + style.newline + outer + text[end:].lstrip(" ")


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def _line_before(text: str, offset: int) -> str:
    return text[text.rfind("\n", 0, offset) + 1 : offset]


def _starts_line(text: str, offset: int) -> bool:
    return not _line_before(text, offset).strip(" \t")


def _indent(text: str, offset: int) -> str:
    line = _line_before(text, offset)
    return line[: len(line) - len(line.lstrip(" \t"))]
