"""What the two service managers have in common."""

import asyncio
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT
from typing import Protocol

from madang.app.deployment import DRAIN_SECONDS
from madang.config.home import Home
from madang.core.errors import MadangError
from madang.system.children import child, python_child

# After the drain, connections are closed and child processes ended.
STOP_SECONDS = DRAIN_SECONDS + 25
COMMAND = tuple(python_child("madang", "gateway", "run"))


@dataclass(frozen=True, slots=True)
class ServiceState:
    """What a service manager says of the gateway."""

    word: str  # the manager's own
    pid: int | None = None
    crashed: bool = False  # it ended with an error, whether or not it is about to be started again


class ServiceManager(Protocol):
    """What the gateway needs of systemd or launchd."""

    kind: str
    file: Path
    output: str  # where to read what the process printed

    def definition(self, variables: Mapping[str, str]) -> bytes: ...

    def variables(self) -> dict[str, str]:
        """Those in the installed file."""

    async def register(self) -> str | None:
        """Take up the file, to start at each login. Returns advice, if there is any."""

    async def unregister(self) -> None:
        """Also removes the file."""

    async def start(self) -> None: ...

    async def stop(self) -> None:
        """Returns once the process has ended."""

    async def state(self) -> ServiceState: ...


def user_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def name_suffix(home: Home, environ: Mapping[str, str]) -> str:
    """Empty for the usual state folder. Any other has a service of its own."""
    folder = home.path.resolve()
    usual = folder == (user_folder(environ) / ".madang").resolve()
    return "" if usual else f"-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"


async def run(argv: list[str], environ: Mapping[str, str]) -> tuple[int, str]:
    async with child(argv, cwd=None, env=environ, stderr=STDOUT) as process:
        try:
            out, _ = await asyncio.wait_for(process.communicate(), STOP_SECONDS + 15)
        except TimeoutError:
            raise MadangError(f"`{' '.join(argv)}` did not finish. See `madang gateway status`.") from None
        return await process.wait(), out.decode(errors="replace").strip()
