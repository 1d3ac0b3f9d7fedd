"""Chat services. Nothing of them is imported until the config names one."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from madang.app.features.spending import meter_of
from madang.app.parts import Parts
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.messages import Entry
from madang.core.runs import Input, Run
from madang.core.tools import Tool
from madang.runtime.services import Services
from madang.spending.meter import SpendingMeter
from madang.system.tasks import Background

if TYPE_CHECKING:
    from madang.channels.accounts.manager import AccountManager


def install(parts: Parts) -> None:
    channels = ChannelService(parts.bundle, parts.shared(meter_of))
    parts.extensions.preambles.append(channels.preamble)
    parts.extensions.tool_sources.append(channels.tools)
    parts.extensions.path_roots.append(channels.path_roots)
    parts.webhooks.append(channels.webhook)
    parts.health["channels"] = channels.health
    parts.resources.append(channels.sending)
    parts.services["channels"] = channels.receiving


class ChannelService:
    """Builds the channel code once the config names a channel. Until then its methods contribute nothing."""

    def __init__(self, services: Services, meter: SpendingMeter) -> None:
        self._services = services
        self._meter = meter
        self._manager: AccountManager | None = None
        self._built = asyncio.Event()
        self._on_config(services.config.current)
        services.config.listen(self._on_config)

    def _on_config(self, config: Config) -> None:
        names = [name for name in config.channels if name != "defaults"]
        if names and not self._manager:
            self._build()
        for name in names:
            self._services.extensions.senders[name] = self._sender

    def _build(self) -> None:
        from madang.channels.accounts.manager import AccountManager
        from madang.channels.inbound.context import ChatContext
        from madang.channels.outbound.drafts import StreamedDrafts
        from madang.channels.outbound.sender import ChatSender
        from madang.channels.outbound.tool import message_tool

        services = self._services
        self._manager = AccountManager(services, self._meter)
        self._drafts = StreamedDrafts(services, self._manager)
        self._context = ChatContext(services, self._manager)
        self._sender = ChatSender(services, self._manager, self._drafts)
        self._tool = message_tool(services, self._manager, self._context)
        services.bus.listen(self._drafts.on_event)
        self._built.set()

    async def preamble(self, run: Run, input: Input, history: Sequence[Entry]) -> str:
        return await self._context.preamble(run, input, history) if self._manager else ""

    async def tools(self, run: Run) -> Sequence[Tool]:
        return [self._tool] if self._manager else []

    def path_roots(self, run: Run, access: str) -> list[Path]:
        """A run may read the files that were sent to its session."""
        if not self._manager or access != "read":
            return []
        from madang.channels.inbound.media import session_folder

        return [session_folder(self._services.config.current, run.session)]

    async def webhook(self, request: web.Request) -> web.StreamResponse | None:
        handler = self._manager.webhooks.get(request.path) if self._manager else None
        return await handler(request) if handler else None

    async def health(self) -> list[Json]:
        if not self._manager:
            return []
        from madang.channels.accounts.status import account_statuses

        return await account_statuses(self._services.config.current, self._services.store, running=True)

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """For every process, as a worker sends too."""
        in_cluster = self._services.config.current.storage.url  # there, another gateway may hold the accounts
        if self._manager and not in_cluster:
            from madang.channels.accounts.status import mark_stopped

            await mark_stopped(self._services.store)
        try:
            yield
        finally:
            if self._manager:
                await self._manager.close()

    @asynccontextmanager
    async def receiving(self) -> AsyncIterator[None]:
        """For the one gateway that holds the accounts' connections."""
        async with Background() as tasks:
            tasks.start(self._receive(), "channels")
            yield

    async def _receive(self) -> None:
        await self._built.wait()
        assert self._manager
        async with self._manager.connected(), self._drafts.showing():
            await asyncio.Future()
