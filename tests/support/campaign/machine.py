"""What can go wrong with the gateway's machine, made to go wrong for that one process only."""

import os
import resource
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from madang.testing.household import Household, eventually
from tests.support.campaign.disk import SmallDisk

# Python imports this at start-up. Only the wall clock jumps, as on a real machine.
_SITECUSTOMIZE = """
import mmap, os, struct, time
with open(os.path.join(os.path.dirname(__file__), "offset"), "rb") as file:
    offset = mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)
real = time.time
time.time = lambda: real() + struct.unpack_from("d", offset)[0]
"""


class Machine:
    """Causes faults for one gateway process."""

    def __init__(self, house: Household, disk: SmallDisk | None) -> None:
        self.relived: list[tuple[float, float]] = []
        self._disk = disk
        self._ahead = 0.0
        self._house = house
        site = house.folder / "site"
        site.mkdir()
        (site / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self._offset = site / "offset"
        self._offset.write_bytes(struct.pack("d", 0))
        house.env["PYTHONPATH"] = str(site)
        # Python 3.11 keeps a .pyc file that a full disk cut short, and every later import of that module fails.
        house.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def set_clock(self, seconds_ahead: float) -> None:
        if seconds_ahead < self._ahead:
            self.relived.append((time.time() + seconds_ahead, time.time() + self._ahead))
        self._ahead = seconds_ahead
        with self._offset.open("r+b") as file:
            file.write(struct.pack("d", seconds_ahead))

    @contextmanager
    def full_disk(self, room: int) -> Iterator[None]:
        """With no disk of its own, the kernel refuses the gateway any write past that many bytes of a file."""
        if self._disk:
            with self._disk.full(self._house.home.database, room):
                yield
            return
        pid = self._house.process.pid
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (room, usual[1]))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)

    def processes(self) -> dict[int, str]:
        """The gateway and all that it started, known by working in the scratch folder."""
        found = {}
        folder = self._house.folder.resolve()
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "cwd").readlink().is_relative_to(folder) and int(entry.name) != os.getpid():
                    found[int(entry.name)] = (entry / "cmdline").read_text().replace("\0", " ")
        return found

    async def orphans(self) -> list[str]:
        """End the gateway, and then whatever outlives it. Returns the latter."""
        await self._house.kill()
        with suppress(TimeoutError):
            await eventually(lambda: not self.processes(), 30, pause=0.2)
        left = self.processes()
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return list(left.values())
