"""The database's files in the state folder, and the marker that says that the folder has had a database."""

import fcntl
import json
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from madang.config.home import Home
from madang.config.running.pidfile import presence
from madang.core.codec import Json
from madang.core.errors import StorageError
from madang.store.archives import FOLDER, restore_command
from madang.system.files import write_atomic

MARKER = "database.json"
SUFFIXES = ("", "-wal", "-shm")
# Only a database leads to these, so they stand in for the marker in a folder from before there was one.
_SIGNS_OF_USE = ("madang.db-wal", "media/*/*/*", "memory-index/*.sessions.*")
_PUT_BACK_SECONDS = 20


class LostDatabaseError(StorageError):
    """A state folder that has been used has no database, or an empty one."""

    def __init__(self, home: Home, state: str) -> None:
        self.cause = f"The database {home.database} is {state}, but this state folder has been used."
        self.ways_out = (
            f"Put the file back, or run `{restore_command(home)}`. To go on without the earlier "
            "conversations, jobs and pairings, run `madang storage start-afresh`."
        )
        super().__init__(f"{self.cause} {self.ways_out}")


def file_stats(database: Path) -> list[os.stat_result | None]:
    """Of the database, its log and the log's index. Never open them: closing would drop SQLite's locks."""
    stats: list[os.stat_result | None] = []
    for suffix in SUFFIXES:
        try:
            stats.append(os.stat(f"{database}{suffix}"))  # noqa: PTH116 (it runs for every commit)
        except (FileNotFoundError, NotADirectoryError):
            stats.append(None)
    return stats


def inodes(stats: list[os.stat_result | None]) -> list[int | None]:
    return [stat and stat.st_ino for stat in stats]


def read_marker(home: Home) -> Json:
    with suppress(OSError, ValueError):
        if isinstance(marker := json.loads((home.path / MARKER).read_bytes()), dict):
            return marker
    return {}


def write_marker(home: Home, **facts: object) -> None:
    with suppress(OSError):  # a full disk must not keep anyone from reading the database
        write_atomic(home.path / MARKER, json.dumps(facts), mode=0o600)


def check_present(home: Home) -> bool:
    """False if the folder has never had a database. Blocks while a gateway has yet to put its own files back."""
    _wait_for_holder(home)
    if not home.path.is_dir():
        return False
    with _folder_locked(home):
        return _is_present(home)


def check_not_emptied(home: Home, db: sqlite3.Connection) -> None:
    if (home.path / MARKER).exists() and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise LostDatabaseError(home, "empty")


def ensure_present(home: Home, *, holder: bool) -> None:
    """As `check_present`, but a new folder gets its file."""
    if not holder:
        _wait_for_holder(home)
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _folder_locked(home):
        if not _is_present(home):
            create_blank(home.database)


def create_blank(path: Path) -> None:
    """With its header, so that a file of no bytes is always one that was emptied."""
    path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error:
        for suffix in SUFFIXES:
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        raise


def _is_present(home: Home) -> bool:
    if main := file_stats(home.database)[0]:
        if not main.st_size:
            raise LostDatabaseError(home, "empty")
        return True
    if (home.path / MARKER).exists() or any(any(home.path.glob(sign)) for sign in _SIGNS_OF_USE):
        raise LostDatabaseError(home, "missing")
    return False


def _wait_for_holder(home: Home) -> None:
    """To open another file with the gateway's log, or its file with another log, would spoil both."""
    deadline = time.monotonic() + _PUT_BACK_SECONDS
    while True:
        marker = read_marker(home)
        if marker.get("inodes") in (None, inodes(file_stats(home.database))):
            return
        if not (host := presence(home)) or host.pid != marker.get("pid"):
            return
        if time.monotonic() > deadline:
            raise StorageError(
                f"{home.database} is not the file that the running gateway has open, and the gateway has not put "
                "its own back yet. Leave it running, and see `madang logs`."
            )
        time.sleep(0.1)


@contextmanager
def _folder_locked(home: Home) -> Iterator[int]:
    folder = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(folder)


def keeping_folder(home: Home, why: str) -> Path:
    """A new folder under `backups/`, for files that are taken out of use."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home.path / FOLDER).mkdir(mode=0o700, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=home.path / FOLDER, prefix=time.strftime(f"{why}-%Y%m%dT%H%M%S-")))


def swap_in(home: Home, new: Path, kept: Path) -> None:
    """Make `new` the database, and move the files that are there into `kept`."""
    with new.open("rb") as file:
        os.fsync(file.fileno())
    new.chmod(0o600)
    with _folder_locked(home) as folder:
        for suffix in SUFFIXES:
            with suppress(FileNotFoundError):
                Path(f"{home.database}{suffix}").replace(kept / f"{home.database.name}{suffix}")
        new.replace(home.database)
        os.fsync(folder)


def start_afresh(home: Home) -> Path:
    """Give the folder a blank database, and return where what was left of the old one is kept."""
    kept = keeping_folder(home, "abandoned")
    create_blank(kept / "new.db")
    (home.path / MARKER).unlink(missing_ok=True)
    swap_in(home, kept / "new.db", kept)
    return kept
