"""The file into which the gateway's own daemon prints each event, before it drops its own copy."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from madang.core.codec import Json


class EventSpool:
    """Holds what a crash or a cut stream would lose. Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "received.jsonl"
        self._size_before = 0

    def open(self) -> BinaryIO:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = open(self._path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        if file.tell():
            file.write(b"\n")  # a daemon that was killed may have left half a line
        return file

    def events(self) -> list[Json]:
        events = []
        with suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):
                    events.append(json.loads(line))
        return [event for event in events if isinstance(event, dict)]

    def clear_if_settled(self) -> None:
        """For each keep-alive: what was here at the one before has come over the stream since."""
        with suppress(FileNotFoundError):
            size = self._path.stat().st_size
            if size and size == self._size_before:
                self.clear()
            else:
                self._size_before = size

    def clear(self) -> None:
        self._size_before = 0
        with suppress(FileNotFoundError):
            os.truncate(self._path, 0)
