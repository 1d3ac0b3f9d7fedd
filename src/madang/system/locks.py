"""One writer at a time for a folder, across threads and processes."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from madang.core.errors import BusyError

_WAIT_SECONDS = 30


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself, so there is no lock file to go stale, and a file in it can be replaced meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        wait_for_lock(handle, f"Another process has held {folder} for {_WAIT_SECONDS} seconds. Try again.")
        yield
    finally:
        os.close(handle)


def wait_for_lock(handle: int, too_long: str) -> None:
    """Blocks. The lock is held until that file is closed."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if time.monotonic() > deadline:
            raise BusyError(too_long)
        time.sleep(0.005)
