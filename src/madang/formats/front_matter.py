"""Markdown with front matter, as people really write it. Skills, personas and hooks share this parser."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyjson5

from madang.formats.yaml import MAX_DEPTH, YamlError, read_yaml
from madang.system.files import MAX_TEXT_BYTES, read_text

_MAX_CHARS = 32_000
_MAX_KEYS = 200
_OPENING = re.compile(r"(?:\s|\ufeff|<!--.*?-->)*+---+[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:---+|\.\.\.)[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([^\W\d][\w.-]*)["']?[ \t]*:(?!//)""", re.MULTILINE)
_CONFLICT_MARK = re.compile(r"^(?:<{7}|={7}|>{7}).*", re.MULTILINE)
_PROSE_KEYS = ("description", "summary", "whentouse", "message", "tone", "owns", "doesnot", "redirect", "boundaries")
_MESSAGE = re.compile(r"""^([ -]+message: +)([^"'|>\s].*?)(?=  # |$)""", re.MULTILINE)
_MESSAGE_IN_BRACES = re.compile(
    r"""^([ -]*+\[?\{(?>(?:.*?, *)??message: +))([^"'\s].*?)(?=, *[\w-]+: |\}[\],]? *(?: #.*)?$)""", re.MULTILINE
)
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True, slots=True)
class MarkdownDocument:
    """A YAML scalar in `fields` is text. Read values with `as_text`, `as_list` and `as_flag`, or with pydantic."""

    fields: dict[str, Any]
    body: str
    problems: tuple[str, ...] = ()  # what had to be repaired, each with its line
    cut: bool = False  # the front matter was too long to read, so a key that is absent may have been written


def read_document(path: Path, limit: int = MAX_TEXT_BYTES) -> MarkdownDocument:
    """Raises only what `read_text` does."""
    return parse_document(read_text(path, limit))


def parse_document(text: str) -> MarkdownDocument:
    """Takes text with LF line ends, and never fails. Where the YAML is invalid, each key is read by itself."""
    opening = _OPENING.match(text)
    if not opening:
        return MarkdownDocument({}, text.strip())
    first = opening[0].count("\n") + 1
    rest = text[opening.end() :]
    closing = _CLOSING.search(rest)
    block, body = (rest[: closing.start()], rest[closing.end() :]) if closing else (rest, "")
    whole = _mapping(block, first) if closing else None
    unclosed = []
    if not whole and (end := _start_of_prose(block, closed=bool(closing))) is not None:
        block = rest[:end]
        body = re.sub(r"\A\s*---+[ \t]*$", "", rest[end:], flags=re.MULTILINE)
        unclosed = [f"line {first - 1}: the front matter is not closed. End it with a line of `---`."]
    fields, problems = whole or _key_by_key(block, first)
    for _, key, value in _entries(block):
        if (exact := read_json5(value)) is not None:  # YAML accepts `{os:'linux'}`, and misreads it
            fields[key] = exact
    if not fields and block.strip() and closing:  # a rule at the top of plain Markdown
        return MarkdownDocument({}, text.strip())
    if cut := not whole and bool(fields) and (len(block) > _MAX_CHARS or len(_KEY.findall(block)) > _MAX_KEYS):
        limits = f"only the first {_MAX_CHARS:,} characters and {_MAX_KEYS} keys of the front matter were read"
        problems.insert(0, f"line {first - 1}: {limits}. Move long text into the body.")
    return MarkdownDocument(fields, body.strip(), (*unclosed, *problems) if fields else (), cut)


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


def read_json5(text: str) -> Any:
    """The object, or None."""
    with suppress(pyjson5.Json5Exception):
        return pyjson5.decode(text, maxdepth=MAX_DEPTH) if text.lstrip().startswith("{") else None
    return None


def _mapping(text: str, line: int) -> tuple[dict[str, Any], list[str]] | None:
    """The fields and their warnings, or None if the text is no YAML mapping or would be too costly to build."""
    if len(text) <= _MAX_CHARS:
        with suppress(YamlError):
            # Text that is copied from a web page has no-break spaces.
            fields, warnings = read_yaml(text.replace("\u00a0", " "), prose=_PROSE_KEYS, first_line=line)
            return (fields, warnings) if isinstance(fields, dict) else None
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


def _entries(block: str) -> list[tuple[int, str, str]]:
    """Each top-level key, with the number of lines before it and the text of its value."""
    parts = _KEY.split(_CONFLICT_MARK.sub("", block[:_MAX_CHARS].replace("\u00a0", " ")))
    lines = accumulate(part.count("\n") for part in parts[::2])
    return list(zip(lines, parts[1::2], parts[2::2], strict=False))[:_MAX_KEYS]


def _key_by_key(block: str, first: int) -> tuple[dict[str, Any], list[str]]:
    """One bad line must not cost the others: they may limit an agent's tools, or make a hook a guard."""
    fields: dict[str, Any] = {}
    problems = []
    for offset, key, value in _entries(block):
        typed = value.expandtabs(2).removeprefix(" ")
        repaired = f"{key}: " + _MESSAGE.sub(_quoted, _MESSAGE_IN_BRACES.sub(_quoted, typed))
        if alone := _mapping(f"{key}: {typed}", first + offset) or _mapping(repaired, first + offset):
            fields |= alone[0]
            problems += alone[1]
        elif read_json5(value) is None:
            text = " ".join(re.sub(r"\A\s*[|>][+-]?\s*\n|\n#.*", "", value).split())
            fields[key] = re.sub(r"""\A(["'])(.*)\1\Z""", r"\2", text)
            problems.append(
                f"line {first + offset + _lines_before_fault(repaired)}: `{key}` is not valid YAML, "
                "and was read as plain text. Put text in quotes, and check the indentation."
            )
    return fields, problems


def _quoted(message: re.Match[str]) -> str:
    """In quotes if YAML would end it early or refuse it, as with `Reminder: post it`."""
    start, text = message.groups()
    if "{" not in start and _mapping(f"message: {text}", 1):
        return message[0]
    return start + json.dumps(text.rstrip(), ensure_ascii=False)


def _lines_before_fault(text: str) -> int:
    try:
        read_yaml(text)
    except YamlError as error:
        return min(error.line - 1, text.rstrip().count("\n"))
    return 0
