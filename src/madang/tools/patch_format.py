"""The patch format that Codex and OpenClaw use: reading one, and applying its hunks to a text."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from madang.core.tools import ToolError

_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): *(\S(?:.*\S)?)\s*")
_BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_AT_END = "*** End of File"
# Tried in turn, since models copy context with the wrong spaces, and `read` shows composed Hangul.
_LOOSENINGS: tuple[Callable[[str], str], ...] = (
    lambda line: line.rstrip("\r\n"),
    lambda line: unicodedata.normalize("NFC", line).rstrip(),
    lambda line: unicodedata.normalize("NFC", line).strip(),
)


@dataclass(slots=True)
class _Hunk:
    anchors: list[str] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)  # (" ", "-" or "+", the text)
    at_end: bool = False


@dataclass(slots=True)
class FileChange:
    """What a patch does to one file."""

    kind: str
    path: str
    move_to: str | None = None
    hunks: list[_Hunk] = field(default_factory=list)


def patched_paths(patch: str) -> list[tuple[str, str]]:
    """(`Add File`, `Update File`, `Delete File` or `Move to`, the path) for each file, for gates that guard some."""
    return [(found[1], found[2]) for line in _lines_of(patch) if (found := _HEADER.fullmatch(line))]


def _lines_of(patch: str) -> list[str]:
    return patch.replace("\r\n", "\n").split("\n")


def refusal(reason: str) -> ToolError:
    return ToolError(f"Nothing changed: {reason}.")


def parse_patch(patch: str) -> list[FileChange]:
    lines = _lines_of(patch)
    bare = [line.rstrip() for line in lines]
    if bare.count(_BEGIN) != 1 or bare.count(_END) != 1:
        raise refusal(f"a patch has one `{_BEGIN}` line at its start and one `{_END}` line at its end")
    changes: list[FileChange] = []
    for number in range(bare.index(_BEGIN) + 1, bare.index(_END)):
        line = lines[number]
        header = _HEADER.fullmatch(line)
        if header and header[1] != "Move to":
            changes.append(FileChange(header[1], header[2]))
        elif header and changes and changes[-1].kind == "Update File":
            changes[-1].move_to = header[2]
        elif not (_take(changes[-1], line) if changes else not line):
            raise refusal(f"line {number + 1} of the patch, {line[:80]!r}, is no file header or line that fits there")
    if not changes:
        raise refusal("the patch names no file")
    return changes


def _take(change: FileChange, line: str) -> bool:
    """Add a line to the change, if it can be part of it."""
    if change.kind == "Delete File" or (not line and not change.hunks):
        return not line
    updates = change.kind == "Update File"
    hunks = change.hunks
    if not hunks or (line.startswith("@@") and hunks[-1].lines):
        hunks.append(_Hunk())
    if updates and line.startswith("@@"):
        if anchor := re.sub(r"^@@( -[\d,]+ \+[\d,]+ @@.*)?", "", line).strip():
            hunks[-1].anchors.append(anchor)
    elif line.rstrip() == _AT_END:
        hunks[-1].at_end = True
    elif not line or line[0] in (" -+" if updates else "+"):
        hunks[-1].lines.append((line[:1], line[1:]))
    else:
        return False
    return True


def _body(hunk: _Hunk) -> list[tuple[str, str]]:
    """A bare empty line is context that lost its space, except at the end, where it only sets hunks apart."""
    lines = list(hunk.lines)
    while lines and not lines[-1][0]:
        lines.pop()
    return lines


def updated_text(text: str, change: FileChange) -> str:
    ending = "\r\n" if "\r\n" in text else "\n"
    is_open = bool(text) and not text.endswith("\n")
    lines = re.findall(r"[^\n]*\n", text + ending if is_open else text)
    at = 0
    for number, hunk in enumerate(change.hunks, 1):
        where = f"hunk {number} of {change.path}"
        body = _body(hunk)
        for anchor in hunk.anchors:
            at = _anchored(lines, anchor, at, where)
        if old := [content for sign, content in body if sign != "+"]:
            at = _find(lines, old, max(len(lines) - len(old), at) if hunk.at_end else at, where)
        elif hunk.anchors and not hunk.at_end:  # with no context, only the anchor's whole line tells the place
            at = _find(lines, hunk.anchors[-1:], at, where) + 1
        else:
            at = len(lines)
        for sign, content in body:
            if sign == "-":
                del lines[at]
                continue
            if sign == "+":
                lines.insert(at, content + ending)
            at += 1
    return "".join(lines).removesuffix(ending if is_open else "")


def _anchored(lines: Sequence[str], anchor: str, start: int, where: str) -> int:
    """An anchor may be only the start of its line, and several hunks may lie under the same one."""
    have = list(map(_LOOSENINGS[-1], lines))
    want = _LOOSENINGS[-1](anchor)
    fits = [at for at, line in enumerate(have) if line == want]
    if not (fits := fits or [at for at, line in enumerate(have) if line.startswith(want)]):
        raise refusal(f"the line {anchor[:80]!r}, which {where} names after @@, is not there")
    return next((at for at in fits if at >= start), start)


def _find(lines: Sequence[str], wanted: Sequence[str], start: int, where: str) -> int:
    for loosen in _LOOSENINGS:
        have = list(map(loosen, lines))
        want = list(map(loosen, wanted))
        for at in range(start, len(have) - len(want) + 1):
            if have[at] == want[0] and have[at : at + len(want)] == want:
                return at
    raise refusal(f"the lines of {where}, from {wanted[0][:80]!r} on, are not there. Read the file and copy them")


def added_text(change: FileChange) -> str:
    return "".join(f"{content}\n" for hunk in change.hunks for _, content in _body(hunk))
