"""The log folder: a file for each machine, which all of that machine's processes append to."""

import fcntl
import logging
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from logging.handlers import WatchedFileHandler
from pathlib import Path
from typing import BinaryIO

from madang.config.home import Home
from madang.core.printable import CONTROLS, INDENT, hanging

FORMAT = "%(asctime)s %(levelname)s [%(process)d] %(name)s: %(message)s"
MAX_BYTES = 5 << 20
KEPT = 3
_STALE_SECONDS = 30 * 86400
_QUIET_SECONDS = 60
_FILE = re.compile(r"madang(?:-(.+))?\.log(?:\.(\d+))?")
_HEAD = re.compile(r"(\d{4}-\d\d-\d\d [\d:,]{12}) ([A-Z]+) (?:\[(\d+)\] )?(\S+): (.*)")


def log_folder(home: Home) -> Path:
    return home.path / "logs"


def start_logging(home: Home, *, console: bool, verbose: bool = False, clustered: bool = False) -> None:
    handlers = [open_log(home, clustered=clustered)]
    if console:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(EntryFormatter(FORMAT))
    logging.basicConfig(handlers=handlers)
    logging.getLogger("madang").setLevel(logging.DEBUG if verbose else logging.INFO)


def open_log(home: Home, *, clustered: bool) -> logging.Handler:
    """Machines get a file each, because appends over a network file system can overwrite one another."""
    folder = log_folder(home)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in folder.glob("madang-*.log*"):  # each new container is another machine
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _STALE_SECONDS:
                path.unlink()
    return SharedLog(folder / (f"madang-{os.uname().nodename}.log" if clustered else "madang.log"))


class EntryFormatter(logging.Formatter):
    """Strangers' names reach the log. They must neither forge an entry nor steer the terminal that shows it."""

    def format(self, record: logging.LogRecord) -> str:
        return hanging(super().format(record))


class SharedLog(WatchedFileHandler):
    """Any process may rotate the file, and the others follow. None waits for another, which may be frozen."""

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        super().__init__(path, encoding="utf-8", errors="backslashreplace")
        self._path = path
        self._max_bytes = max_bytes
        self._quiet_until = 0.0

    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk every line fails, and a traceback for each would bury the console."""
        if not isinstance(error := sys.exception(), OSError):
            super().handleError(record)
        elif time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            with suppress(OSError):
                print(f"Cannot write the log {self._path}: {error.strerror}. Lines may be missing.", file=sys.stderr)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            super().emit(record)
        except OSError:  # as when the folder was deleted; logging must not fail its caller
            self.handleError(record)
        with suppress(OSError):
            if self._path.stat().st_size > self._max_bytes:
                self._rotate()

    def _rotate(self) -> None:
        with self._path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = os.fstat(file.fileno())
            if held.st_size <= self._max_bytes or not os.path.samestat(held, self._path.stat()):
                return  # another process was quicker
            for number in range(KEPT - 1, 0, -1):
                with suppress(FileNotFoundError):
                    Path(f"{self._path}.{number}").replace(f"{self._path}.{number + 1}")
            self._path.replace(f"{self._path}.1")


@dataclass(frozen=True, slots=True)
class LogEntry:
    """One parsed log record."""

    time: str
    level: str
    host: str | None
    pid: int | None
    logger: str
    message: str

    def __str__(self) -> str:
        process = ":".join(str(part) for part in (self.host, self.pid) if part)
        text = f"{self.time} {self.level} [{process}] {self.logger}: {self.message}" if self.time else self.message
        return hanging(CONTROLS.sub("\ufffd", text))


class LogReader:
    """Follows files and not names, so a rotation neither drops nor repeats an entry."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[int, tuple[BinaryIO, str | None]] = {}  # by inode

    def read(self) -> list[LogEntry]:
        """What was written since the last call, by time."""
        self._open_new()
        entries = []
        for inode, (file, host) in list(self._files.items()):
            info = os.fstat(file.fileno())
            if info.st_size < file.tell():  # emptied in place
                file.seek(0)
            raw = file.read()
            whole, _, unfinished = raw.rpartition(b"\n")
            file.seek(-len(unfinished), os.SEEK_CUR)
            entries += _entries(whole.decode(errors="replace"), host) if whole else []
            if not info.st_nlink:
                self._files.pop(inode)[0].close()
        return sorted(entries, key=lambda entry: entry.time)

    def close(self) -> None:
        for file, _ in self._files.values():
            file.close()

    def _open_new(self) -> None:
        for path in sorted(self._folder.glob("madang*.log*"), reverse=True):  # the oldest first
            with suppress(FileNotFoundError):
                if (name := _FILE.fullmatch(path.name)) and path.is_file() and path.stat().st_ino not in self._files:
                    file = path.open("rb")
                    if self._files.setdefault(os.fstat(file.fileno()).st_ino, (file, name[1]))[0] is not file:
                        file.close()


def _entries(text: str, host: str | None) -> list[LogEntry]:
    """A line with no time, as in a traceback, belongs to the entry above it."""
    entries: list[LogEntry] = []
    for line in text.split("\n"):
        if head := _HEAD.match(line):
            entries.append(LogEntry(head[1], head[2], host, int(head[3]) if head[3] else None, head[4], head[5]))
        elif entries:
            entries[-1] = replace(entries[-1], message=f"{entries[-1].message}\n{line.removeprefix(INDENT)}")
        else:
            entries.append(LogEntry("", "ERROR", host, None, "", line))
    return entries
