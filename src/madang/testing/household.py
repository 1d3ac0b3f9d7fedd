"""A scratch home with a real gateway and a fake model, for tests."""

import asyncio
import inspect
import json
import os
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, Self

import aiohttp

from madang.app.components import Components
from madang.app.gateway import open_gateway
from madang.cli.client import GatewayClient
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.config.running.pidfile import presence
from madang.core.clock import Clock
from madang.core.codec import Json
from madang.core.events import Finished, Update
from madang.runtime.explain import explain
from madang.runtime.services import Services
from madang.store import open_store
from madang.system.files import write_atomic
from madang.testing.model_server import FakeModelServer

TOKEN = "test-gateway-token-0123456789"
PATIENCE_SECONDS = 90


async def eventually(check: Callable[[], Any], timeout: float = PATIENCE_SECONDS, pause: float = 0.02) -> Any:
    """Wait until `check`, which may be async, gives something true, and return that."""
    async with asyncio.timeout(timeout):
        while True:
            value = check()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await asyncio.sleep(pause)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Json:
    """Deep merge, in which None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        else:
            old = result.get(key)
            result[key] = merged(old if isinstance(old, dict) else {}, value) if isinstance(value, dict) else value
    return result


@dataclass(frozen=True, slots=True)
class Answer:
    """How a message was answered."""

    text: str
    status: str
    error_kind: str | None
    run_id: str
    session: str
    updates: tuple[Update, ...]


@dataclass(frozen=True, slots=True)
class Completed:
    """The exit code and output of a `madang` command."""

    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        return json.loads(self.stdout)


class Household:
    """Use as `async with Household(folder) as house`, then `configure`, `start` or `spawn`, and `say`."""

    app: Components  # after `start`
    parts: Services  # after `start`
    process: asyncio.subprocess.Process  # after `spawn`
    url: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = Home(folder / ".madang", folder / ".madang/madang.json")
        self.workspace = self.home.path / "workspace"
        self.log = folder / "gateway.log"
        self.model = FakeModelServer()
        self.config: Json = {}
        self.env = {"HOME": str(folder), "PATH": os.defpath, "LANG": "C.UTF-8", "TZ": "UTC"}
        self.env |= {"OLLAMA_HOST": "off", "LMSTUDIO_HOST": "off"}
        self._stack = AsyncExitStack()
        self._gateway = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self._stack.enter_async_context(self.model)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = await self._stack.enter_async_context(aiohttp.ClientSession(headers=headers))
        self.link = GatewayClient(self.home, may_host=False)
        self._stack.push_async_callback(self.link.close)
        self._stack.push_async_callback(self.stop)
        self.workspace.mkdir(parents=True)
        self.home.path.chmod(0o700)
        self.configure(
            gateway={"port": 0, "auth": {"token": TOKEN}},
            agents={"defaults": {"model": "fake/model", "skipBootstrap": True}},
            models={"providers": {"fake": self.model.provider()}},
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def configure(self, changes: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Merge keys into the config file. A running gateway takes them up by its next message."""
        self.config = merged(self.config, {**(changes or {}), **more})
        write_atomic(self.home.config_file, json.dumps(self.config, indent=1, ensure_ascii=False), mode=0o600)

    def live_at_midday(self) -> None:
        """Take the time zone where it is noon now, so that no day's budget starts afresh in the middle of a test."""
        self.configure(agents={"defaults": {"userTimezone": f"Etc/GMT{time.gmtime().tm_hour - 12:+d}"}})

    def write(self, relative: str, text: str, agent: str | None = None) -> Path:
        """Write a file in an agent's workspace."""
        path = load_config(self.home, self.env).agent(agent).workspace / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    async def start(self, clock: Clock | None = None) -> Services:
        """Run the gateway in this process. Quick, and open to a fake clock and to `services.extensions`."""
        gateway = open_gateway(load_config(self.home, self.env), environ=self.env, clock=clock, drain_seconds=0)
        self.app = await self._gateway.enter_async_context(gateway)
        self.services = self.app.services
        self.url = self.app.url
        return self.services

    async def spawn(self, *, wait: bool = True) -> None:
        """Run `madang gateway run` as a process of its own, which `kill` can end."""
        with self.log.open("ab") as log:
            process = self.process = await self.command("gateway", "run", stdin=DEVNULL, stdout=log, stderr=log)
        self._gateway.push_async_callback(end_process, process)

        def ready() -> bool:
            assert process.returncode is None, f"the gateway ended:\n{self.log.read_text()[-4000:]}"
            host = presence(self.home)
            if host and host.pid == process.pid:
                self.url = host.url
            return bool(host and host.pid == process.pid)

        if wait:
            await eventually(ready)

    async def kill(self) -> None:
        """SIGKILL the spawned gateway."""
        await end_process(self.process)

    async def stop(self) -> None:
        await self._gateway.aclose()

    async def say(self, text: str, **fields: Any) -> Answer:
        """Send a message as the owner, and wait for the answer. Fields: agent, session, model, attended."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            events = [event async for event in self.link.send(text, **fields)]
        last = events[-1]
        end = last.update
        assert isinstance(end, Finished)
        updates = tuple(event.update for event in events)
        return Answer(end.text, end.status, end.error_kind, last.run_id, str(last.session), updates)

    async def post(self, text: str, **fields: Any) -> str:
        """Send a message and return once it is accepted. `say(text, id=that)` then waits for its answer."""
        events = self.link.send(text, id=(message_id := uuid.uuid4().hex), **fields)
        await anext(events)
        await events.aclose()
        return message_id

    async def explain(self, run: str = "last") -> Json:
        async with open_store(load_config(self.home, self.env)) as store:
            return await explain(store, run)

    async def cli(self, *args: str, stdin: str = "") -> Completed:
        """Run the real `madang` command in this home."""
        process = await self.command(*args, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        try:
            out, err = await asyncio.wait_for(process.communicate(stdin.encode()), PATIENCE_SECONDS)
        finally:
            await end_process(process)
        return Completed(await process.wait(), out.decode(), err.decode())

    async def command(self, *args: str, **streams: Any) -> asyncio.subprocess.Process:
        argv = (sys.executable, "-m", "madang", *args)
        return await asyncio.create_subprocess_exec(*argv, env=self.env, cwd=self.folder, **streams)


async def end_process(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        process.kill()
    await process.wait()
