"""Chat services. Nothing of them is imported until the config names one."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from aiohttp import web

from madang.app.features.spending import meter_of
from madang.app.parts import Parts
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.runs import Run
from madang.core.tools import Tool
from madang.system.tasks import Background

if TYPE_CHECKING:
    from madang.channels.accounts.manager import AccountManager
    from madang.channels.outbound.drafts import StreamedDrafts


def install(parts: Parts) -> None:
    channels = _Channels(parts)
    channels.take_up(parts.config.current)
    parts.config.listen(channels.take_up)
    parts.resources.append(channels.sending)
    parts.services["channels"] = channels.receiving


class _Channels:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._manager: AccountManager | None = None
        self._previews: StreamedDrafts | None = None
        self._named = asyncio.Event()

    def take_up(self, config: Config) -> None:
        names = [name for name in config.channels if name != "defaults"]
        if names and not self._manager:
            self._build()
            self._named.set()
        for name in names:
            self._parts.extensions.senders[name] = self._sender

    def _build(self) -> None:
        from madang.channels.accounts.manager import AccountManager
        from madang.channels.accounts.status import account_statuses
        from madang.channels.inbound.context import ChatContext
        from madang.channels.inbound.media import session_folder
        from madang.channels.outbound.drafts import StreamedDrafts
        from madang.channels.outbound.sender import ChatSender
        from madang.channels.outbound.tool import message_tool
        from madang.channels.wiring import Wiring

        parts = self._parts
        extensions = self._parts.extensions
        meter = parts.shared(meter_of)
        wiring = Wiring(parts.config, parts.store, parts.clock, parts.http, parts.runtime, extensions, meter)
        manager = self._manager = AccountManager(wiring)
        self._previews = StreamedDrafts(wiring, manager)
        context = ChatContext(wiring, manager)
        self._sender = ChatSender(wiring, manager, self._previews)
        message = message_tool(wiring, manager, context)

        async def tools(run: Run) -> Sequence[Tool]:
            return [message]

        async def webhook(request: web.Request) -> web.StreamResponse | None:
            handler = wiring.webhooks.get(request.path)
            return await handler(request) if handler else None

        async def health() -> list[Json]:
            return await account_statuses(parts.config.current, parts.store, running=True)

        extensions.preambles.append(context.preamble)
        extensions.tool_sources.append(tools)
        extensions.path_roots.append(
            lambda run, access: [session_folder(parts.config.current, run.session)] if access == "read" else []
        )
        parts.bus.listen(self._previews.on_event)
        parts.webhooks.append(webhook)
        parts.health["channels"] = health

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        if self._manager and not self._parts.config.current.storage.url:  # in a cluster, another gateway may have them
            from madang.channels.accounts.status import mark_stopped

            await mark_stopped(self._parts.store)
        try:
            yield
        finally:
            if self._manager:
                await self._manager.close()

    @asynccontextmanager
    async def receiving(self) -> AsyncIterator[None]:
        async with Background() as tasks:
            tasks.start(self._receive(), "channels")
            yield

    async def _receive(self) -> None:
        await self._named.wait()
        assert self._manager and self._previews
        async with self._manager.connected(), self._previews.showing():
            await asyncio.Future()
