"""For a service that hands each message over once and waits for no acknowledgement."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from madang.channels.adapters.common.reading import skipping_malformed
from madang.channels.contract import Account, AccountSettings, Inbound
from madang.core.errors import StorageError
from madang.system.tasks import Background

log = logging.getLogger(__name__)
Read = Callable[[], Awaitable[Inbound | None]]
_CAPACITY = 10_000
_RETRY_SECONDS = 1
_CLOSE_SECONDS = 10


class ReceiveBuffer:
    """Takes messages off the link at once and stores them in batches. It outlives a link, and `close` empties it."""

    def __init__(self, account: Account[AccountSettings]) -> None:
        self._account = account
        self._queue: asyncio.Queue[Read] = asyncio.Queue(_CAPACITY)
        self._unstored = 0
        self._tasks = Background()
        self._writer: asyncio.Task[None] | None = None

    async def put(self, read: Read) -> None:
        """`read` makes the message, which may need the database. It is called again after a StorageError."""
        self._writer = self._writer or self._tasks.start(self._write(), "storing received messages")
        await self._queue.put(read)
        self._unstored += 1

    @property
    def all_stored(self) -> bool:
        return not self._unstored

    async def emptied(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._queue.join(), _CLOSE_SECONDS)

    async def close(self) -> None:
        await self.emptied()
        await self._tasks.close()
        if self._unstored:
            self._account.warn(f"{self._unstored} received messages could not be stored before the stop, and are lost.")

    async def _write(self) -> None:
        while True:
            batch = [await self._queue.get()]
            batch += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            while not await self._stored(batch):  # noqa: ASYNC110
                await asyncio.sleep(_RETRY_SECONDS)
            self._unstored -= len(batch)
            for _ in batch:
                self._queue.task_done()

    async def _stored(self, batch: list[Read]) -> bool:
        try:
            await self._account.receive_all([message for read in batch if (message := await self._read(read))])
        except StorageError as error:
            self._account.warn(f"Received messages wait for the database: {error}")
            return False
        except Exception as error:  # another try would hold up every later message
            log.exception("Received messages could not be stored")
            self._account.warn(f"{len(batch)} received messages could not be stored, and are lost: {error!r}")
        return True

    async def _read(self, read: Read) -> Inbound | None:
        try:
            with skipping_malformed(self._account, "A message"):
                return await read()
        except StorageError:
            raise
        except Exception as error:  # the others of its batch must still be stored
            log.exception("A received message could not be read")
            self._account.warn(f"A message could not be read ({type(error).__name__}).")
        return None
