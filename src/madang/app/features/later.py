"""Work that outlives its turn: its replies and questions for clients, and the commands that a crash ended."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from madang.app.parts import Parts
from madang.store.commands import RunningCommands
from madang.web.later_api import LaterApi


def install(parts: Parts) -> None:
    @asynccontextmanager
    async def report_lost_commands() -> AsyncIterator[None]:
        if not parts.config.current.storage.url:  # in a cluster, they may be another worker's
            await RunningCommands(parts.store.db, parts.clock).report_lost()
        yield

    parts.resources.append(report_lost_commands)
    parts.routes += LaterApi(parts.config, parts.store, parts.bus, parts.clock).routes()
