"""How a command reaches the gateway. With none running, the command hosts the turns itself."""

import asyncio
import json
import os
import sys
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Literal

import aiohttp

from madang.cli.common import checked_config, current_config, warn_of_broken_config
from madang.cli.output import tell
from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.config.report import ConfigError
from madang.config.running.pidfile import GatewayInfo, StateHeldError, presence
from madang.config.snapshot import Config
from madang.core.codec import decode
from madang.core.errors import MadangError
from madang.core.events import Event, Finished, Retrying
from madang.core.identity import SessionKey
from madang.system.http import Http
from madang.system.tasks import Background

_CONNECT_SECONDS = 60
_HANDOVER_SECONDS = 5  # how long a gateway that went away is given to come back
_STREAM = aiohttp.ClientTimeout(sock_connect=10, sock_read=90)
_LINK_ERRORS = (aiohttp.ClientError, TimeoutError)


class GatewayClient:
    """A command's HTTP connection to the gateway."""

    def __init__(self, home: Home, *, may_host: bool) -> None:
        self._home = home
        self._may_host = may_host
        self._http = Http({})  # the gateway is never reached through a proxy
        self._hosting = Background()
        self._connecting = asyncio.Lock()
        self._seen_one = False

    async def call(self, method: str, path: str, body: object = None, *, seconds: float = 120) -> Any:
        """One request to the gateway's API. Returns its JSON, or raises its error."""
        try:
            async with await self._request(method, path, body, aiohttp.ClientTimeout(total=seconds)) as response:
                return await response.json()
        except _LINK_ERRORS as error:
            raise MadangError(f"The gateway did not answer ({error!r}). Check it with `madang status`.") from None

    async def send(self, text: str, *, id: str | None = None, **fields: object) -> AsyncGenerator[Event, None]:
        """Send a message and yield its events, through to Finished, across a restart of the gateway."""
        body = {"id": id or uuid.uuid4().hex, "text": text, **fields}
        event = None
        for _ in range(20):
            with suppress(*_LINK_ERRORS):
                async for event in self._stream("POST", "/api/messages", body):
                    yield event
                    if isinstance(event.update, Finished):
                        return
            if event:
                yield Event(event.session, Retrying("", "The gateway went away; reconnecting."), event.run_id)
            await asyncio.sleep(0.5)
        raise MadangError("The link to the gateway keeps breaking. `madang explain last` shows how far the turn got.")

    async def cancel(self, id: str) -> None:
        await self.call("POST", f"/api/messages/{id}/cancel")

    async def events(self, session: SessionKey) -> AsyncGenerator[Event, None]:
        """Everything that happens in a session, for as long as the caller reads."""
        while True:
            with suppress(MadangError, *_LINK_ERRORS):
                async for event in self._stream("GET", "/api/events", None, session=str(session)):
                    yield event
            await asyncio.sleep(0.5)

    async def later(self, session: SessionKey, until: Literal["now", "idle", "never"]) -> AsyncGenerator[Event, None]:
        """The unseen replies (Finished) and open approvals (Waiting) of work that outlived its turn."""
        errors = (MadangError, *_LINK_ERRORS) if until == "never" else _LINK_ERRORS
        while True:
            with suppress(*errors):
                async for event in self._stream("GET", "/api/later", None, session=str(session), until=until):
                    yield event
                if until != "never":
                    return
            await asyncio.sleep(0.5)

    @property
    def hosting(self) -> bool:
        """Whether this process runs the turns, and so ends their commands when it exits."""
        host = presence(self._home)
        return bool(host and host.pid == os.getpid())

    async def nudge(self, session: SessionKey) -> None:
        await self.call("POST", "/api/nudge", {"session": str(session)})

    async def _stream(self, method: str, path: str, body: object, **query: str) -> AsyncIterator[Event]:
        async with await self._request(method, path, body, _STREAM, **query) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield decode(Event, line.decode())

    async def _request(
        self, method: str, path: str, body: object, timeout: aiohttp.ClientTimeout, **query: str
    ) -> aiohttp.ClientResponse:
        host = await self.connect()
        headers = {"Authorization": f"Bearer {host.token}"}
        response = await self._http().request(
            method, host.url + path, json=body, params=query, headers=headers, timeout=timeout
        )
        if response.status < 400:
            return response
        text = await response.text()
        with suppress(ValueError, KeyError, TypeError):
            text = json.loads(text)["error"]["message"]
        raise MadangError(text)

    async def connect(self) -> GatewayInfo:
        async with self._connecting:
            loop = asyncio.get_running_loop()
            began = loop.time()
            while not (host := presence(self._home)):
                waited = loop.time() - began
                if waited > (_CONNECT_SECONDS if self._may_host else _HANDOVER_SECONDS * self._seen_one):
                    raise MadangError("No gateway is answering. Start one with `madang gateway run`.")
                if self._may_host and (not self._seen_one or waited > _HANDOVER_SECONDS):
                    with suppress(StateHeldError):
                        await self._host()
                        continue
                await asyncio.sleep(0.1)
            self._seen_one = True
            return host

    async def _host(self) -> None:
        from madang.app.gateway import open_gateway

        stack = AsyncExitStack()
        app = await stack.enter_async_context(open_gateway(load_config(self._home), "embedded", drain_seconds=0))

        async def until_asked_to_leave() -> None:
            async with stack:
                await app.leave.wait()

        self._hosting.start(until_asked_to_leave(), "embedded gateway")
        await asyncio.sleep(0)

    async def close(self) -> None:
        await self._http.close()
        await self._hosting.close()


@asynccontextmanager
async def gateway_link(home: Home, *, may_host: bool = True, warn: bool = True) -> AsyncIterator[GatewayClient]:
    if warn:
        warn_of_broken_config(home)
    link = GatewayClient(home, may_host=may_host)
    try:
        yield link
    finally:
        await link.close()


@asynccontextmanager
async def running_gateway(home: Home) -> AsyncIterator[GatewayClient | None]:
    """A link to the process that runs turns on this state, or None if there is none."""
    async with gateway_link(home, may_host=False, warn=False) as link:
        yield link if presence(home) else None


async def nudge_sessions(home: Home, sessions: Iterable[SessionKey]) -> bool:
    """False if no gateway is there to be told."""
    async with running_gateway(home) as link:
        if link is None:
            return False
        for session in sessions:
            await link.nudge(session)
        return True


async def ready_config(*, checked: bool = False) -> Config:
    """The `current_config`, or the `checked_config`, made first if this is a new home."""
    from madang.app.first_run import prepare

    try:
        await prepare(Home.from_env(), interactive=has_terminal(), tell=tell)
    except ConfigError:
        if checked:
            raise
    return checked_config() if checked else current_config()


def has_terminal() -> bool:
    return os.isatty(0) and sys.stderr.isatty()
