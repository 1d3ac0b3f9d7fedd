"""Markdown with front matter, as people really write it. Skills, personas, hooks and flows share this reader."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyjson5

from madang.core.values import frozen
from madang.system.files import MAX_TEXT_BYTES, read_text
from madang.system.simple_yaml import read_simple
from madang.system.yaml import MAX_DEPTH, YamlError, read_yaml

_MAX_CHARS, _MAX_KEYS = 32_000, 200
_OPENING = re.compile(r"(?:\s|\ufeff|<!--.*?-->)*+---+[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""["']?([^\W\d][\w.-]*)["']?[ \t]*:(?!//)(.*)""")
_CONFLICT_MARK = re.compile(r"<{7}|={7}|>{7}")
_MARKDOWN_ESCAPE = re.compile(r"\\([_\[\]*#&-])")
_PROSE_KEYS = ("description", "summary")
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@frozen
class Document:
    """A YAML scalar in `fields` is text. Read values with `as_text`, `as_list` and `as_flag`, or with pydantic."""

    fields: dict[str, Any]
    body: str
    problems: tuple[str, ...] = ()  # what had to be repaired, each with its line


def read_document(path: Path, limit: int = MAX_TEXT_BYTES) -> Document:
    """Raises only what `read_text` does."""
    return parse_document(read_text(path, limit))


def parse_document(text: str) -> Document:
    """Takes text with LF line ends, and never fails. Where the YAML is invalid, each key is read by itself."""
    opening = _OPENING.match(text)
    if not opening:
        return Document({}, text.strip())
    first, rest, problems = opening[0].count("\n") + 1, text[opening.end() :], []
    closing = _CLOSING.search(rest)
    block, body = (rest[: closing.start()], rest[closing.end() :]) if closing else (rest, "")
    block = block.replace("\u00a0", " ")  # as text copied from a web page has
    fields = (read_simple(block, _json5) or _yaml(block)) if closing else None
    if not isinstance(fields, dict) and (end := _start_of_prose(block, closed=bool(closing))) is not None:
        block, body = rest[:end], re.sub(r"\A\s*---+[ \t]*$", "", rest[end:], flags=re.MULTILINE)
        problems.append(f"line {first - 1}: the front matter is not closed. End it with a line of `---`.")
        fields = _yaml(block)
    valid = isinstance(fields, dict)
    entries = list(_entries(block if valid else block[:_MAX_CHARS]))
    if not valid and (len(block) > _MAX_CHARS or len(entries) > _MAX_KEYS):
        del entries[_MAX_KEYS:]
        problems.append(
            f"line {first - 1}: only the first {_MAX_CHARS:,} characters and {_MAX_KEYS} keys of the front matter "
            "were read. Move long text into the body."
        )
    fields = fields if isinstance(fields, dict) else {}
    for offset, key, value in entries:
        if (exact := _as_typed(key, value)) is not None:
            fields[key] = exact
        elif not valid:
            fields[key], problem = _salvaged(value)
            if problem:
                problems.append(f"line {first + offset}: `{key}` {problem}")
    if not fields and block.strip() and closing:  # a rule at the top of plain Markdown
        return Document({}, text.strip())
    return Document(fields, body.strip(), tuple(problems) if fields else ())


def as_text(value: object) -> str:
    """A value on one line. A list is joined, as `hint: [file]` was meant as text."""
    if isinstance(value, list):
        return ", ".join(filter(None, map(as_text, value)))
    if isinstance(value, dict):
        return ", ".join(f"{key}: {as_text(item)}".removesuffix(": ") for key, item in value.items())
    return "" if value in (None, "null", "~") else " ".join(str(value).split())


def as_list(value: object) -> tuple[str, ...]:
    """A list, the keys of a mapping, or text with commas."""
    items = value if isinstance(value, list | dict) else as_text(value).split(",")
    return tuple(filter(None, map(as_text, items)))


def as_flag(value: object) -> bool | None:
    """None for whatever is neither a yes nor a no."""
    return _FLAGS.get(as_text(value).lower())


def _yaml(text: str) -> Any:
    """The value, or None if the text is not YAML or would be too costly to build."""
    with suppress(YamlError):
        return read_yaml(text) if len(text) <= _MAX_CHARS else None
    return None


def _json5(text: str) -> Any:
    with suppress(pyjson5.Json5Exception):
        return pyjson5.decode(text, maxdepth=MAX_DEPTH)
    return None


def _start_of_prose(block: str, *, closed: bool) -> int | None:
    """Where the body begins if the closing line was forgotten. A later rule in the body may have looked like it."""
    if not closed and (indented := re.search(r"^[ \t]+---+[ \t]*$", block, re.MULTILINE)):
        block = block[: indented.start()]
    for gap in re.finditer(r"\n[ \t]*\n(?=([^\s}\]].*))" if closed else r"\n[ \t]*\n(?=(\S.*))|\n(?=(# ))", block):
        comment = closed and gap[1].startswith("#") and _KEY.match(block[gap.end() + len(gap[1]) + 1 :])
        if not comment and not _KEY.match(gap[1] or ""):
            return gap.start()
    return None if closed else len(block)


def _entries(block: str) -> Iterator[tuple[int, str, str]]:
    """Each top-level key with its line and the text of its value."""
    found: list[tuple[int, str, list[str]]] = []
    for number, line in enumerate(block.split("\n")):
        if key := _KEY.match(line):
            found.append((number, key[1], [key[2]]))
        elif found and not line.startswith("#") and not _CONFLICT_MARK.match(line):
            found[-1][2].append(line)
    return ((number, key, "\n".join(lines).rstrip()) for number, key, lines in found)


def _as_typed(key: str, value: str) -> Any:
    """The cases that YAML accepts but misreads: JSON5, and a sentence in which ` #` starts no comment."""
    value = value.strip()
    if value.startswith("{"):
        return _json5(value)
    if key in _PROSE_KEYS and " #" in value and "\n" not in value and value[0] not in "\"'|>[#":
        return value
    return None


def _salvaged(value: str) -> tuple[Any, str]:
    """The likeliest meaning of one value, and what was wrong with it."""
    for spelling in (value, value.expandtabs(2)):
        if isinstance(alone := _yaml(f"key: {spelling}"), dict) and len(alone) == 1:
            plain = alone["key"]
            return _MARKDOWN_ESCAPE.sub(r"\1", plain) if isinstance(plain, str) else plain, ""
    text = _MARKDOWN_ESCAPE.sub(r"\1", value.strip())
    if text.startswith("{"):
        missing = text.count("{") - text.count("}")
        balanced = text + "}" * missing if missing >= 0 else text[:missing]
        if (repaired := _json5(balanced)) is not None:
            return repaired, "is not valid JSON5, and was repaired. Check its brackets and backslashes."
    text = " ".join(re.sub(r"\A[|>][+-]?\s*\n", "", text).split())
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    return text, "is not valid YAML, and was read as plain text. Put text in quotes, and check the indentation."
