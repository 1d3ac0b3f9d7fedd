"""A relay by which a test can cut or silence the gateway's connections to a real server."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from madang.system.tasks import Background

# Given each line, and a way to answer its sender. Returns what to pass on.
Rewrite = Callable[[bytes, Callable[[bytes], None]], bytes]


class TcpRelay:
    """Forwards TCP connections until it is told to fail."""

    def __init__(self, server_port: int, to_server: Rewrite | None = None, to_client: Rewrite | None = None) -> None:
        self.server_port = server_port
        self._to_server = to_server
        self._to_client = to_client
        self._open: set[asyncio.StreamWriter] = set()
        self._silent: set[asyncio.StreamWriter] = set()
        self._tasks = Background()

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port: int = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        await self._tasks.close()
        self.drop()

    def drop(self) -> None:
        while self._open:
            self._open.pop().transport.abort()

    def go_silent(self) -> None:
        self._silent |= self._open

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._open.add(writer)
        self._tasks.start(self._join(reader, writer), "relay")

    async def _join(self, reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        replies, server = await asyncio.open_connection("127.0.0.1", self.server_port)
        self._open.add(server)
        await asyncio.gather(
            self._copy(reader, client, server, self._to_server), self._copy(replies, server, client, self._to_client)
        )

    async def _copy(
        self, source: asyncio.StreamReader, back: asyncio.StreamWriter, on: asyncio.StreamWriter, edit: Rewrite | None
    ) -> None:
        with suppress(OSError):
            while data := await (source.readline() if edit else source.read(1 << 16)):
                if on not in self._silent:
                    on.write(edit(data, back.write) if edit else data)
        on.close()
