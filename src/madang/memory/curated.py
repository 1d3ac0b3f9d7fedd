"""Changing MEMORY.md line by line, so that whatever else someone has edited meanwhile stays."""

from collections.abc import Callable
from pathlib import Path

from madang.core.errors import BusyError
from madang.memory.scope import CURATED, MAX_NOTE_BYTES
from madang.system.files import decode_text, read_bytes, saved_like, write_atomic
from madang.system.locks import locked
from madang.system.spellings import find_file

_TRIES = 5


def curated_path(workspace: Path) -> Path:
    return find_file(workspace, CURATED) or workspace / CURATED


def curated_lines(workspace: Path) -> list[str]:
    path = curated_path(workspace)
    return _lines(_raw(path), path)


def change_curated(workspace: Path, change: Callable[[list[str]], list[str]]) -> None:
    """`change` gets the lines as they are now. It is asked again if the file changes before the write."""
    path = curated_path(workspace)
    for _ in range(_TRIES):
        raw = _raw(path)
        before = _lines(raw, path)
        if (after := change(list(before))) == before:
            return
        content = saved_like(raw, "".join(f"{line}\n" for line in after))
        with locked(path.resolve().parent):
            if _raw(path) == raw:
                write_atomic(path, content)
                return
    raise BusyError(f"{path} keeps changing, so it was left alone. Try again when the editing is done.")


def _raw(path: Path) -> bytes:
    return read_bytes(path, MAX_NOTE_BYTES) if path.exists() else b""


def _lines(raw: bytes, path: Path) -> list[str]:
    text = decode_text(raw, str(path))
    return text.removesuffix("\n").split("\n") if text else []
