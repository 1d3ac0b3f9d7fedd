"""Live events between processes, by NOTIFY. As within one process, they are hints and may be lost."""

import asyncio
import json
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from typing import Any, get_args

import psycopg

from madang.core.codec import decode, encode
from madang.core.events import Event, Finished, Nudged, Topic
from madang.runtime.bus import Backlog, LocalBus
from madang.system.tasks import Background

log = logging.getLogger(__name__)
# A worker needs only the first.
_CONTROL = "madang_control"
_LIVE = "madang_live"
_PIECE_CHARS = 1900  # a payload holds 8,000 bytes
_GATHER_SECONDS = 0.02


class PostgresBus(LocalBus):
    """A bus for all the processes on one database."""

    def __init__(self, conninfo: str, *, live: bool) -> None:
        super().__init__()
        self._conninfo = conninfo
        self._channels = (_CONTROL, _LIVE) if live else (_CONTROL,)
        self._name = secrets.token_hex(6)
        self._outgoing = Backlog()
        self._topics: set[Topic] = set()
        self._unsent = asyncio.Event()
        self._pieces: list[str] = []
        self._listening = asyncio.Event()
        self.on_gap: Callable[[], None] = lambda: None  # called when listening resumes, as events were missed

    def publish(self, event: Event) -> None:
        self.publish_here(event)
        self._outgoing.put(event)
        self._unsent.set()

    def announce(self, topic: Topic) -> None:
        super().announce(topic)
        self._topics.add(topic)
        self._unsent.set()

    def publish_here(self, event: Event) -> None:
        super().publish(event)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with Background() as tasks:
            tasks.start(self._connected(self._receive), "bus listener")
            tasks.start(self._connected(self._send), "bus sender")
            with suppress(TimeoutError):
                await asyncio.wait_for(self._listening.wait(), 10)
            yield
            await asyncio.sleep(3 * _GATHER_SECONDS)  # for the last turns' events

    async def _connected(self, use: Callable[[psycopg.AsyncConnection[Any]], Any]) -> None:
        while True:
            try:
                async with await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True) as connection:
                    await use(connection)
            except psycopg.Error as error:
                log.debug("Live events are interrupted: %s", error)
                await asyncio.sleep(0.5)

    async def _send(self, connection: psycopg.AsyncConnection[Any]) -> None:
        await connection.execute("SET synchronous_commit = off")
        while await self._unsent.wait():
            self._unsent.clear()
            unsent: list[Event | Topic] = [*self._outgoing.take_all(), *self._topics]
            self._topics.clear()
            channels = list[str]()
            payloads = list[str]()
            for channel, items in groupby(unsent, _channel_of):
                text = json.dumps([encode(it) if isinstance(it, Event) else it for it in items], ensure_ascii=False)
                for start in range(0, len(text), _PIECE_CHARS):
                    # Numbered, since the server folds equal payloads of one transaction into one.
                    last = start + _PIECE_CHARS >= len(text)
                    payloads.append(f"{self._name} {len(payloads)} {last:d} {text[start : start + _PIECE_CHARS]}")
                    channels.append(channel)
            sql = "SELECT pg_notify(channel, payload) FROM unnest(%s::text[], %s::text[]) AS each (channel, payload)"
            await connection.execute(sql, (channels, payloads))
            await asyncio.sleep(_GATHER_SECONDS)

    async def _receive(self, connection: psycopg.AsyncConnection[Any]) -> None:
        for channel in self._channels:
            await connection.execute(f"LISTEN {channel}")
        self._pieces.clear()
        self._listening.set()
        self.on_gap()
        async for notice in connection.notifies():
            try:
                self._take(notice.payload)
            except ValueError:
                log.debug("An event from another release of Madang was not understood")

    def _take(self, payload: str) -> None:
        sender, _, last, piece = payload.split(" ", 3)
        if sender == self._name:
            return
        self._pieces.append(piece)  # the payloads of one transaction arrive together
        if last == "1":
            text = "".join(self._pieces)
            self._pieces = []
            for item in json.loads(text):
                if item in get_args(Topic):
                    super().announce(item)
                else:
                    self.publish_here(decode(Event, item))


def _channel_of(item: Event | Topic) -> str:
    return _CONTROL if isinstance(item, str) or isinstance(item.update, Nudged | Finished) else _LIVE
