"""Writing notes: only ever by appending, so that concurrent sessions cannot lose each other's."""

import os
import re
import textwrap
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date
from pathlib import Path

from madang.core.codec import storable
from madang.core.errors import MadangError
from madang.core.masking import Mask
from madang.core.outside import OUTSIDE_NOTE
from madang.memory.scope import MAX_NOTE_BYTES, MemoryScope
from madang.memory.units import MAX_UNIT_CHARS, without_bullet
from madang.system.files import announce_write, decode_exact, decode_text, encode_like, read_bytes, write_atomic
from madang.system.locks import locked

_MARKED_CHARS = MAX_UNIT_CHARS - len(f"-  {OUTSIDE_NOTE}")
_LINE_BREAK = re.compile(r"[\r\n\0]+")


def append_note(
    scope: MemoryScope, day: date, text: str, *, outside: bool = False, deliberate: bool = True, slug: str = ""
) -> str:
    """Add each line of the text that the day's note lacks, as a list item. Returns the note's relative path.

    A note with a `slug` is a record of what was said, so its lines may repeat.
    """
    name = scope.note_name(f"{day}-{slug}" if slug else str(day), deliberate=deliberate)
    if not (items := note_items(scope, text, outside=outside)):
        raise MadangError("The note is empty. Give the text to remember.")
    try:
        append_lines(scope.workspace / name, items, title=f"# {day}", repeat=bool(slug))
    except OSError as error:
        raise MadangError(
            f"Cannot write {name}: {error.strerror}. Check the workspace's free space and permissions."
        ) from None
    return name


def note_items(scope: MemoryScope, text: str, *, outside: bool = False) -> list[str]:
    """The text's lines as a note holds them."""
    mask = Mask()
    mask.learn(scope.config.secrets)
    lines = (without_bullet(line) for line in _LINE_BREAK.split(mask.text(storable(text))))
    if outside:  # search returns a long line in pieces, and each must bear the mark
        lines = (f"{piece} {OUTSIDE_NOTE}" for line in lines for piece in textwrap.wrap(line, _MARKED_CHARS))
    return [f"- {line}" for line in lines if line]


def lift_marks(path: Path, items: Collection[str]) -> bool:
    """Takes the mark off those lines of the note. False if it holds none of them."""
    if not path.exists():
        return False
    with locked(path.resolve().parent):
        raw = read_bytes(path, MAX_NOTE_BYTES)
        old = decode_exact(raw, str(path)).split("\n")
        new = [line.replace(f" {OUTSIDE_NOTE}", "") if line.rstrip("\r") in items else line for line in old]
        if new != old:
            write_atomic(path, encode_like(raw, "\n".join(new)))
        return new != old


def append_lines(path: Path, lines: Iterable[str], title: str, *, repeat: bool = False) -> None:
    """Keeps the file's encoding and line ends. Lines that it has are left out; with `repeat`, only the same block."""
    with locked(path.resolve().parent):
        raw = read_bytes(path, MAX_NOTE_BYTES) if path.exists() else b""
        old = decode_text(raw, str(path))
        held = set() if repeat else set(old.split("\n"))
        fresh = "".join(f"{line}\n" for line in (lines if repeat else dict.fromkeys(lines)) if line not in held)
        if not fresh or f"\n{fresh}" in old:
            return
        added = (f"{title}\n\n" if not old else "" if old.endswith("\n") else "\n") + fresh
        exact = decode_exact(raw, str(path))
        content = encode_like(raw, exact + (added.replace("\n", "\r\n") if "\r\n" in exact else added))
        if not content.startswith(raw):  # the encoding cannot hold the new lines
            write_atomic(path, content)
            return
        announce_write(path, content)
        try:
            with path.open("ab") as file:
                file.write(content[len(raw) :])
                file.flush()
                os.fsync(file.fileno())
        except OSError:  # a full disk cuts a character in two, which would make the whole note unreadable
            with suppress(OSError):
                os.truncate(path, len(raw))
            raise
