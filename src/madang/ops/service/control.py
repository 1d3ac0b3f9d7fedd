"""Installs, starts and stops the gateway, and reports success only once the gateway itself shows it."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import aiohttp

from madang.config.editing.dotenv_file import save_variables
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.config.running.last_good import config_on_disk
from madang.config.running.pidfile import GatewayInfo, running_gateways
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.ops.service.launchd import Launchd
from madang.ops.service.manager import STOP_SECONDS, ServiceManager
from madang.ops.service.systemd import Systemd
from madang.system.files import write_atomic

_START_SECONDS = 90
_LOOK_SECONDS = 0.2
_ASK = aiohttp.ClientTimeout(total=10)


def find_manager(home: Home, environ: Mapping[str, str]) -> ServiceManager | None:
    for name, kind in (("launchctl", Launchd), ("systemctl", Systemd)):
        if program := shutil.which(name, path=environ.get("PATH", os.defpath)):
            return kind(program, home, environ)
    return None


class GatewayService:
    """The gateway of one state folder, under this machine's service manager."""

    def __init__(self, home: Home, tell: Callable[[str], None], environ: Mapping[str, str] = os.environ) -> None:
        self._home = home
        self._tell = tell
        self._environ = environ
        self._manager = find_manager(home, environ)

    @property
    def possible(self) -> bool:
        return self._manager is not None

    @property
    def installed(self) -> bool:
        return bool(self._manager and self._manager.file.exists())

    def gateways(self) -> list[GatewayInfo]:
        """Those of this machine, however they were started."""
        return [each for each in running_gateways(self._home) if each.role == "gateway"]

    async def install(self) -> None:
        """Also starts it. If it is running already, it is restarted only when its definition has changed."""
        if not (manager := self._manager):
            raise MadangError("This machine has neither systemd nor launchd. Have `madang gateway run` supervised.")
        config = load_config(self._home, self._environ)
        await manager.state()  # fails, before anything is written, if the manager cannot be reached
        variables = await asyncio.to_thread(self._keep_variables, config, manager)
        definition = manager.definition(variables)
        changed = not self.installed or manager.file.read_bytes() != definition
        await asyncio.to_thread(write_atomic, manager.file, definition, 0o600)  # a proxy's URL can hold a password
        advice = await manager.register()
        self._tell(f"Installed {manager.file}. {advice or ''}".strip())
        if changed:
            await manager.stop()
        await self.start()

    def _keep_variables(self, config: Config, manager: ServiceManager) -> dict[str, str]:
        """Adds to `.env`, and returns the variables for the service's file. Blocks."""
        # Here, so that `gateway run` does not load the chat channels for nothing.
        from madang.ops.service.variables import service_variables, still_needed

        wanted = service_variables(config, self._environ)
        dotenv = self._home.path / ".env"
        save_variables(self._home, wanted.dotenv)
        if wanted.dotenv:
            self._tell(f"A service cannot see this shell, so {', '.join(wanted.dotenv)} went into {dotenv}.")
        if wanted.overriding:
            self._tell(
                f"This shell and {dotenv} differ over {', '.join(wanted.overriding)}. The shell wins, in the service "
                "too. To go by the file, unset that here and install again."
            )
        earlier = still_needed(config, manager.variables() if self.installed else {}, self._environ)
        if kept := [name for name in earlier if name not in wanted.process]:
            self._tell(
                f"The service keeps {', '.join(kept)} from its last install. "
                f"To drop one, give it no value: `{kept[0]}= madang gateway install`."
            )
        return dict(sorted((earlier | wanted.process).items()))

    async def uninstall(self) -> None:
        if self._manager and self.installed:
            await self._manager.stop()
            await self._manager.unregister()
            self._tell(f"Removed {self._manager.file}. {self._home.path} is as it was.")
        else:
            self._tell("No service is installed.")

    async def start(self) -> None:
        manager = self._installed()
        config = load_config(self._home, self._environ)
        state = await manager.state()
        others = [each for each in self.gateways() if each.pid != state.pid]
        if others and not config.storage.url:
            raise MadangError(
                f"A gateway that is not the service is running (process {others[0].pid}). "
                "`madang gateway restart` stops it and starts the service."
            )
        if not state.pid:
            await manager.start()
        deadline = time.monotonic() + _START_SECONDS
        while True:
            state = await manager.state()
            if any(each.pid == state.pid for each in self.gateways()):
                return
            if state.crashed or time.monotonic() > deadline:
                raise MadangError(
                    f"The gateway did not come up, and {manager.kind} keeps trying. The reason is in "
                    f"`madang logs` or {manager.output}; `madang gateway stop` ends the attempts."
                )
            await asyncio.sleep(_LOOK_SECONDS)

    async def stop(self) -> None:
        """Running turns finish first. Also stops a gateway that was started by hand."""
        if self.gateways():
            self._tell("Stopping. Running turns get a moment to finish.")
        if self._manager and self.installed:
            await self._manager.stop()
        for gateway in self.gateways():
            await _ask_to_leave(gateway)
        deadline = time.monotonic() + STOP_SECONDS
        while left := self.gateways():
            if time.monotonic() > deadline:
                raise MadangError(f"Process {left[0].pid} has not stopped. Killing it loses no accepted message.")
            await asyncio.sleep(_LOOK_SECONDS)

    async def restart(self) -> None:
        # A gateway that runs on its last good config is not stopped for one that could not start.
        self._installed()
        config_on_disk(self._home, self._environ)
        await self.stop()
        await self.start()

    async def status(self) -> Json:
        gateway = next(iter(self.gateways()), None)
        manager = self._manager
        service: Json = {"manager": manager and manager.kind, "installed": self.installed}
        if manager and self.installed:
            try:
                state = await manager.state()
                service |= {"state": "failing" if state.crashed else state.word, "pid": state.pid}
            except MadangError as error:
                service |= {"state": "unknown", "pid": None, "problem": str(error)}
            service |= {"file": str(manager.file), "output": manager.output}
        facts = {"pid": gateway.pid, "url": gateway.url, "ready": await _is_ready(gateway)} if gateway else {}
        return {"running": gateway is not None, "pid": None, "url": None, "ready": False, **facts, "service": service}

    def _installed(self) -> ServiceManager:
        if self._manager and self.installed:
            return self._manager
        raise MadangError("No service is installed. Run `madang gateway install`, or `madang gateway run` by hand.")


async def _ask_to_leave(gateway: GatewayInfo) -> None:
    """Not by a signal: if it runs in a container, its process id means another process here."""
    headers = {"Authorization": f"Bearer {gateway.token}"}
    with suppress(aiohttp.ClientError, TimeoutError):
        async with aiohttp.request("POST", f"{gateway.url}/api/leave", headers=headers, timeout=_ASK):
            pass


async def _is_ready(gateway: GatewayInfo) -> bool:
    with suppress(aiohttp.ClientError, TimeoutError):
        async with aiohttp.request("GET", f"{gateway.url}/readyz", timeout=_ASK) as response:
            return response.ok
    return False
