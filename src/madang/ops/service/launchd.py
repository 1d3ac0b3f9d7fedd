"""A launchd agent."""

import asyncio
import os
import plistlib
import re
import time
from collections.abc import Mapping
from xml.parsers.expat import ExpatError

from madang.config.home import Home
from madang.core.errors import MadangError
from madang.ops.logs import log_folder
from madang.ops.service.manager import COMMAND, STOP_SECONDS, ServiceState, name_suffix, run, user_folder

_NOT_LOADED = ServiceState("not loaded")


class Launchd:
    """The service manager of macOS."""

    kind = "launchd"

    def __init__(self, program: str, home: Home, environ: Mapping[str, str]) -> None:
        self._program = program
        self._environ = environ
        self._label = f"madang.gateway{name_suffix(home, environ)}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self._label}"
        self._printed = log_folder(home) / "launchd.log"
        self.file = user_folder(environ) / "Library/LaunchAgents" / f"{self._label}.plist"
        self.output = str(self._printed)

    def definition(self, variables: Mapping[str, str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                # launchd never rotates a file, so it gets only what comes before the gateway's own log.
                "ProgramArguments": [*COMMAND, "--quiet"],
                "EnvironmentVariables": dict(variables),
                "RunAtLoad": True,
                "KeepAlive": True,
                "ExitTimeOut": STOP_SECONDS,
                "StandardErrorPath": str(self._printed),
                "SoftResourceLimits": {"NumberOfFiles": 4096},  # the default is 256
            }
        )

    def variables(self) -> dict[str, str]:
        try:
            return dict(plistlib.loads(self.file.read_bytes()).get("EnvironmentVariables", {}))
        except (ValueError, ExpatError):  # `install` replaces a damaged file
            return {}

    async def register(self) -> str | None:
        await self._do("enable", self._target)
        return None

    async def unregister(self) -> None:
        self.file.unlink()

    async def start(self) -> None:
        self._printed.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        await self.stop()  # a job that is loaded would keep its old definition
        await self._do("bootstrap", self._domain, str(self.file))

    async def stop(self) -> None:
        """KeepAlive would undo a signal, so the job is unloaded until the next start or login."""
        if await self.state() == _NOT_LOADED:
            return
        # It may return, even with an error, while the process is still finishing.
        _, said = await run([self._program, "bootout", self._target], self._environ)
        deadline = time.monotonic() + STOP_SECONDS + 5
        while await self.state() != _NOT_LOADED:
            if time.monotonic() > deadline:
                raise MadangError(f"launchd did not unload {self._target}. {said}".strip())
            await asyncio.sleep(0.2)

    async def state(self) -> ServiceState:
        code, said = await run([self._program, "print", self._target], self._environ)
        if code:
            return _NOT_LOADED
        facts = dict(re.findall(r"^\t(\w[\w ]*) = (.*)$", said, re.MULTILINE))
        pid = int(facts["pid"]) if facts.get("pid", "").isdecimal() else None
        failed = bool(re.match(r"[1-9]", facts.get("last exit code", "")))
        return ServiceState(facts.get("state", "loaded"), pid, failed and not pid)

    async def _do(self, *words: str) -> None:
        code, said = await run([self._program, *words], self._environ)
        if code:
            raise MadangError(
                f"`launchctl {' '.join(words)}` failed: {said.rstrip('.')}. "
                "An agent needs this user to be logged in at the Mac's screen."
            )
