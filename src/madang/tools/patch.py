"""`apply_patch`, in the format that Codex and OpenClaw use. Every file is checked before any is changed."""

import asyncio
import re
import stat
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from madang.core.tools import ToolContext, ToolError
from madang.system.files import decode_exact, encode_like, write_atomic
from madang.tools.define import tool
from madang.tools.files import changing, load

_HEADER = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): *(\S(?:.*\S)?)\s*")
_BEGIN, _END, _AT_END = "*** Begin Patch", "*** End Patch", "*** End of File"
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
class _Change:
    kind: str
    path: str
    move_to: str | None = None
    hunks: list[_Hunk] = field(default_factory=list)


@tool(deferred=True)
async def apply_patch(ctx: ToolContext, input: str) -> str:
    """Add, change, move or delete several files at once. Between the lines `*** Begin Patch` and `*** End Patch`
    put `*** Add File: path` (then +lines), `*** Delete File: path`, or `*** Update File: path` (then optionally
    `*** Move to: path`, and hunks that start with `@@` and have lines starting with a space, - or +)."""
    return await asyncio.to_thread(lambda: _carry_out(ctx, _parse(input)))


def patched_paths(patch: str) -> list[tuple[str, str]]:
    """(`Add File`, `Update File`, `Delete File` or `Move to`, the path) for each file, for gates that guard some."""
    return [(found[1], found[2]) for line in _lines_of(patch) if (found := _HEADER.fullmatch(line))]


def _lines_of(patch: str) -> list[str]:
    return patch.replace("\r\n", "\n").split("\n")


def _refusal(reason: str) -> ToolError:
    return ToolError(f"Nothing changed: {reason}.")


def _parse(patch: str) -> list[_Change]:
    lines = _lines_of(patch)
    bare = [line.rstrip() for line in lines]
    if bare.count(_BEGIN) != 1 or bare.count(_END) != 1:
        raise _refusal(f"a patch has one `{_BEGIN}` line at its start and one `{_END}` line at its end")
    changes: list[_Change] = []
    for number in range(bare.index(_BEGIN) + 1, bare.index(_END)):
        line, header = lines[number], _HEADER.fullmatch(lines[number])
        if header and header[1] != "Move to":
            changes.append(_Change(header[1], header[2]))
        elif header and changes and changes[-1].kind == "Update File":
            changes[-1].move_to = header[2]
        elif not (_take(changes[-1], line) if changes else not line):
            raise _refusal(f"line {number + 1} of the patch, {line[:80]!r}, is no file header or line that fits there")
    if not changes:
        raise _refusal("the patch names no file")
    return changes


def _take(change: _Change, line: str) -> bool:
    """Add a line to the change, if it can be part of it."""
    if change.kind == "Delete File" or (not line and not change.hunks):
        return not line
    updates, hunks = change.kind == "Update File", change.hunks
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


def _updated(text: str, change: _Change) -> str:
    ending = "\r\n" if "\r\n" in text else "\n"
    is_open = bool(text) and not text.endswith("\n")
    lines, at = re.findall(r"[^\n]*\n", text + ending if is_open else text), 0
    for number, hunk in enumerate(change.hunks, 1):
        where, body = f"hunk {number} of {change.path}", _body(hunk)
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
    have, want = list(map(_LOOSENINGS[-1], lines)), _LOOSENINGS[-1](anchor)
    fits = [at for at, line in enumerate(have) if line == want]
    if not (fits := fits or [at for at, line in enumerate(have) if line.startswith(want)]):
        raise _refusal(f"the line {anchor[:80]!r}, which {where} names after @@, is not there")
    return next((at for at in fits if at >= start), start)


def _find(lines: Sequence[str], wanted: Sequence[str], start: int, where: str) -> int:
    for loosen in _LOOSENINGS:
        have, want = list(map(loosen, lines)), list(map(loosen, wanted))
        for at in range(start, len(have) - len(want) + 1):
            if have[at] == want[0] and have[at : at + len(want)] == want:
                return at
    raise _refusal(f"the lines of {where}, from {wanted[0][:80]!r} on, are not there. Read the file and copy them")


def _carry_out(ctx: ToolContext, changes: Sequence[_Change]) -> str:
    names = [name for change in changes for name in (change.path, change.move_to) if name]
    paths = {name: ctx.resolve(name, "write") for name in names}
    with changing(*paths.values()):
        before = {path: load(path) if path.exists() else None for path in paths.values()}
        modes = {path: stat.S_IMODE(path.stat().st_mode) for path, raw in before.items() if raw is not None}
        after, report = dict(before), []
        for change in changes:
            source, target = paths[change.path], paths[change.move_to or change.path]
            as_named = ctx.run.agent.cwd / Path(change.path).expanduser()
            if (change.kind == "Delete File" or change.move_to) and as_named.is_symlink():
                raise _refusal(f"{change.path} is a symbolic link, and removing it here would remove its target")
            report.append(_plan(change, source, target, after))
            modes.setdefault(target, modes.get(source, 0o644))
        _commit(before, after, modes)
    return "\n".join(report)


def _plan(change: _Change, source: Path, target: Path, files: dict[Path, bytes | None]) -> str:
    raw = files[source]
    if (change.kind == "Add File" or target != source) and files[target] is not None:
        raise _refusal(f"{change.move_to or change.path} already exists. Update it, or delete it first")
    if change.kind == "Add File":
        files[source] = "".join(f"{content}\n" for hunk in change.hunks for _, content in _body(hunk)).encode()
        return f"Added {change.path}"
    if raw is None:
        raise _refusal(f"{change.path} does not exist")
    files[source] = None
    if change.kind == "Delete File":
        return f"Deleted {change.path}"
    if not change.hunks and not change.move_to:
        raise _refusal(f"the update of {change.path} has no hunk")
    files[target] = encode_like(raw, _updated(decode_exact(raw, change.path), change)) if change.hunks else raw
    return f"Moved {change.path} to {change.move_to}" if change.move_to else f"Updated {change.path}"


def _commit(before: dict[Path, bytes | None], after: dict[Path, bytes | None], modes: dict[Path, int]) -> None:
    def put(path: Path, content: bytes | None) -> None:
        path.unlink() if content is None else write_atomic(path, content, modes[path])

    done = []
    try:
        # Removals come last, so that a crash in the middle of a move leaves both files and not neither.
        for path in sorted(after, key=lambda path: after[path] is None):
            if after[path] != before[path]:
                put(path, after[path])
                done.append(path)
    except OSError as error:
        for written in reversed(done):
            put(written, before[written])
        raise _refusal(f"{path} could not be written ({error.strerror})") from None
