"""JSON5 text as values, and as spans: where each key and value stands, for line numbers and for edits."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyjson5

from madang.config.report import ConfigError

MAX_DEPTH = 32

_TOKEN = re.compile(
    r"""(?:[\s\ufeff]+|//[^\n\r\u2028\u2029]*|/\*.*?\*/)*+"""
    r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\]:,]|[^\s\ufeff{}\[\]:,/]+)""",
    re.DOTALL,
)
_EXPECTED = {"JSON5Value": "a value (text needs quotes)", "comma": "a comma or a closing bracket", "colon": "a colon"}


@dataclass(slots=True)
class Span:
    """One value. In an object, `start` is at its key; `comma` is the offset of the comma after it."""

    key: str | int
    start: int
    value_start: int
    end: int
    comma: int | None = None
    children: list["Span"] = field(default_factory=list)

    def child(self, key: str | int) -> "Span | None":
        return next((child for child in self.children if str(child.key) == str(key)), None)


def read_json5(text: str, name: str) -> Any:
    try:
        return pyjson5.decode(text, maxdepth=MAX_DEPTH)
    except pyjson5.Json5DecoderException as error:
        near = re.search(r"near (\d+)", str(error.message))
        offset = min(max(int(near[1]) - 1, 0), len(text)) if near else 0
        if isinstance(error, pyjson5.Json5ExtraData) and (extra := _TOKEN.match(text, read_spans(text).end)):
            offset = extra.start(1)
        line = text.count("\n", 0, offset) + 1
        column = offset - text.rfind("\n", 0, offset)
        # The line is not quoted, because it may hold a secret.
        problem = _explain(error, text[offset : offset + 1])
        raise ConfigError(f"{name}, line {line}, column {column}: {problem}") from None


def _explain(error: pyjson5.Json5DecoderException, found: str) -> str:
    message = str(error.message)
    if isinstance(error, pyjson5.Json5NestingTooDeep):
        return f"values are nested more than {MAX_DEPTH} deep."
    if "No JSON data" in message:
        return "the file is empty. Restore it, or write {} for the defaults."
    if found and found in "“”‘’":
        return f"{found} is a typographic quote. Use a straight one."
    if found == "#":
        return "comments start with //, not #."
    if isinstance(error, pyjson5.Json5ExtraData):
        return "text follows the last closing brace. Look for a } too many above it."
    if unclosed := re.match(r"Unclosed b'(\w+)'", message):
        return f"the {unclosed[1]} that starts here is never closed."
    if re.search(r"found U\+000[ad]", message):
        return "a quote is not closed before the end of the line."
    expected = next((words for mark, words in _EXPECTED.items() if mark in message), "valid JSON5")
    hint = ' A key with "-", "." or "/" in it, or a digit first, needs quotes.' if found in "-./0123456789" else ""
    return f"expected {expected}, found {found!r}.{hint}"


def read_spans(text: str) -> Span:
    """The text must start with a value that `read_json5` accepts."""
    tokens = _tokens(text)
    first = next(tokens)
    return _span("", first.start(1), first, tokens)


def _tokens(text: str) -> Iterator[re.Match[str]]:
    position = 0
    while token := _TOKEN.match(text, position):
        position = token.end()
        yield token


def _span(key: str | int, start: int, first: re.Match[str], tokens: Iterator[re.Match[str]]) -> Span:
    span = Span(key, start, first.start(1), first.end())
    if first[1] not in ("{", "["):
        return span
    for token in tokens:
        if token[1] in ("}", "]"):
            span.end = token.end()
            break
        if token[1] == ",":
            span.children[-1].comma = token.start(1)
        elif first[1] == "[":
            span.children.append(_span(len(span.children), token.start(1), token, tokens))
        else:
            next(tokens)  # the colon
            span.children.append(_span(_key(token[1]), token.start(1), next(tokens), tokens))
    return span


def _key(token: str) -> str:
    name = token if token.isidentifier() else next(iter(pyjson5.decode(f"{{{token}:0}}")))
    return unicodedata.normalize("NFC", name)
