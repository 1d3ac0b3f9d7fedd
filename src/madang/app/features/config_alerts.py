"""Tells the owner when an edit of the config is not in force. It may have been meant to shut someone out."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from madang.app.features.rights import owner_chats
from madang.app.parts import Parts
from madang.core.delivery import Outgoing
from madang.core.errors import MadangError
from madang.system.tasks import Background

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 60.0  # a file is often saved half-edited
# Without the error itself, which can quote a secret.
_TEXT = (
    "The config has an error, so your latest changes to it are not in force. "
    "I still run on the last good one. `madang config validate` shows the line."
)


def install(parts: Parts) -> None:
    @asynccontextmanager
    async def service() -> AsyncIterator[None]:
        async with Background() as background:
            background.start(_watch(parts), "config alerts")
            yield

    if parts.role == "gateway":
        parts.services["config alerts"] = service


async def _watch(parts: Parts) -> None:
    broken_since = None
    told = False
    while True:
        await asyncio.sleep(PATIENCE_SECONDS)
        if not parts.config.error:
            broken_since = None
            told = False
        elif broken_since is None:
            broken_since = parts.clock.now()
        elif not told:
            try:
                await _tell(parts, f"config:{broken_since}")
                told = True
            except MadangError as error:
                log.warning("The owner could not be told of the config's error yet: %s", error)


async def _tell(parts: Parts, key: str) -> None:
    for agent in parts.config.current.agent_ids:
        if chats := await owner_chats(parts, agent):
            await parts.runtime.send(key, chats[0], Outgoing(_TEXT, kind="notice"))
            return
