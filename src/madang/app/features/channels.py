"""Chat services."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from madang.app.features.spending import meter_of
from madang.app.parts import Parts
from madang.channels.service import Channels
from madang.system.tasks import Background


def install(parts: Parts) -> None:
    channels = Channels(parts.bundle, parts.shared(meter_of))

    @asynccontextmanager
    async def sending() -> AsyncIterator[None]:
        await channels.mark_stopped()
        try:
            yield
        finally:
            await channels.close()

    @asynccontextmanager
    async def receiving() -> AsyncIterator[None]:
        async with Background() as tasks:
            tasks.start(channels.run(), "channels")
            yield

    parts.extensions.preambles.append(channels.preamble)
    parts.extensions.tool_sources.append(channels.tools)
    parts.extensions.path_roots.append(channels.path_roots)
    parts.webhooks.append(channels.webhook)
    parts.health["channels"] = channels.health
    parts.resources.append(sending)
    parts.services["channels"] = receiving
