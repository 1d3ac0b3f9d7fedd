"""A small disk that really fills: a tmpfs which only this process and its children can see."""

import os
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_UNSHARE = ("unshare", "--user", "--map-root-user", "--mount")
_INSIDE = "MADANG_TEST_PRIVATE_MOUNTS"


def enter_private_mounts() -> None:
    """Run this script again in a mount namespace of its own. Exits with the reason if the machine refuses one."""
    if os.environ.get(_INSIDE):
        return
    try:
        subprocess.run([*_UNSHARE, "true"], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"A disk that really fills needs `unshare` and user namespaces: {error}")
    os.execvpe(_UNSHARE[0], [*_UNSHARE, *sys.orig_argv], {**os.environ, _INSIDE: "1"})


class SmallDisk:
    """A tmpfs that can be filled."""

    def __init__(self, folder: Path) -> None:
        if not os.environ.get(_INSIDE):
            raise RuntimeError("Call enter_private_mounts() first.")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m,mode=700", "tmpfs", str(folder)], check=True)
        self.folder = folder

    def unmount(self) -> None:
        subprocess.run(["umount", "--lazy", str(self.folder)], check=True)

    @contextmanager
    def full(self, database: Path, room: int = 0) -> Iterator[None]:
        """SQLite writes over its old log without needing space, so that is emptied first."""
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(database, timeout=1)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ballast = self.folder / "ballast"
        with ballast.open("wb", buffering=0) as file:
            with suppress(OSError):
                while file.write(bytes(1 << 20)):
                    pass
            file.truncate(max(file.tell() - room, 0))
        try:
            yield
        finally:
            ballast.unlink()
