"""One gateway at a time leads: it holds the channel connections, the scheduler and the outbox."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import psycopg

from madang.core.errors import StorageError

log = logging.getLogger(__name__)
LOCK = 0x6D6164  # an advisory lock, which the server frees when its holder's connection ends
_BEAT_SECONDS = 1
# The holder gives up well before the server does, so two never lead at once.
_GIVE_UP_SECONDS = 5
_SERVER_GIVES_UP = "10s"


async def lead_when_free(
    conninfo: str,
    leader_services: Callable[[], AbstractAsyncContextManager[Any]],
    announce: Callable[[int], Awaitable[None]],
) -> None:
    """Enter `leader_services` for as long as this process holds the lock, and compete for it again after losing it."""
    while True:
        try:
            async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as connection:
                await connection.execute(f"SET idle_session_timeout = '{_SERVER_GIVES_UP}'")
                while not await _ask(connection, f"SELECT pg_try_advisory_lock({LOCK})"):  # noqa: ASYNC110
                    await asyncio.sleep(_BEAT_SECONDS)
                await announce(connection.info.backend_pid)
                log.info("This gateway leads: it holds the channels, the scheduler and the outbox.")
                try:
                    async with leader_services():
                        await _hold(connection)
                finally:
                    log.info("This gateway no longer leads.")
        except (psycopg.Error, StorageError, TimeoutError) as error:
            log.debug("Not leading: %r", error)
        except Exception:
            log.exception("Leading failed, and will be tried again")
        await asyncio.sleep(_BEAT_SECONDS)


async def _hold(connection: psycopg.AsyncConnection[Any]) -> None:
    while True:
        async with asyncio.timeout(_GIVE_UP_SECONDS):  # also ends at once when a frozen process wakes
            await asyncio.sleep(_BEAT_SECONDS)
            await _ask(connection, "SELECT true")


async def _ask(connection: psycopg.AsyncConnection[Any], sql: str) -> bool:
    return await (await connection.execute(sql)).fetchone() == (True,)
