"""Accepts connections, within a cap and with deadlines, so that idle ones cannot use up the process's files."""

import asyncio
import logging
import resource
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import cast

from madang.system.tasks import Background

log = logging.getLogger(__name__)
REQUEST_SECONDS = 10.0  # to say what it wants, from connecting or from the request's first byte
BODY_SECONDS = 30.0
IDLE_SECONDS = 75.0  # longer than a proxy's usual minute, so that the proxy closes first
_SLOWEST_BYTES_A_SECOND = 500
_TRANSFER_BYTES = 32 << 10
_MOST = 2048
_QUIET_SECONDS = 60


class TimedConnection(asyncio.Protocol):
    """Stands before a protocol, and closes the connection when the peer keeps it waiting."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = 0.0
        self._phase = "request"
        self._received = 0
        self._unsent = 0
        self.waiting_since: float | None = None  # None while it is being served
        self.closed = asyncio.Event()

    def serve(self) -> None:
        """The peer has said all. No deadline holds, however long the answer takes."""
        self._phase = "served"
        self.waiting_since = None
        if self._timer:
            self._timer.cancel()

    def expect_body(self) -> None:
        self._wait("body", BODY_SECONDS)

    def expect_next(self) -> None:
        self._wait("idle", IDLE_SECONDS)

    @property
    def transferring(self) -> bool:
        return self._received > _TRANSFER_BYTES or self._transport.get_write_buffer_size() > 0

    def abort(self) -> None:
        self._transport.abort()

    def _wait(self, phase: str, seconds: float) -> None:
        self.serve()
        if not self.closed.is_set():
            self._phase = phase
            self._received = self._unsent = 0
            self.waiting_since = self._loop.time()
            self._deadline = self.waiting_since + seconds
            self._timer = self._loop.call_at(self._deadline, self._expire)

    def _expire(self) -> None:
        unsent = self._transport.get_write_buffer_size()
        if unsent and unsent != self._unsent:  # a large answer is still on its way
            self._deadline = self._loop.time() + BODY_SECONDS
        self._unsent = unsent
        if self._deadline > self._loop.time():
            self._timer = self._loop.call_at(self._deadline, self._expire)
        else:
            self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._wait("request", REQUEST_SECONDS)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._phase == "idle":
            self._wait("request", REQUEST_SECONDS)
        elif self._phase == "body":
            self._received += len(data)
            earned = self._deadline + len(data) / _SLOWEST_BYTES_A_SECOND
            self._deadline = min(earned, self._loop.time() + BODY_SECONDS)
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.serve()
        self.closed.set()
        self._inner.connection_lost(exc)


@asynccontextmanager
async def accepting(
    listener: socket.socket, protocol: Callable[[], asyncio.Protocol], *, share: float
) -> AsyncIterator[None]:
    """Its connections hold at most `share` of the files that the process may open. Leaving closes only `listener`."""
    with listener:
        listener.setblocking(False)
        listener.listen(_MOST)
        async with Background() as tasks:
            tasks.start(_Acceptor(listener, protocol, share, tasks).run(), "accepting connections")
            yield


@dataclass(slots=True)
class _Acceptor:
    """asyncio's own server accepts a whole backlog at once, which is more files than a Mac's shell allows."""

    listener: socket.socket
    protocol: Callable[[], asyncio.Protocol]
    share: float
    tasks: Background
    _open: set[TimedConnection] = field(default_factory=set)
    _quiet_until: float = 0

    async def run(self) -> None:
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(self.listener)
            except ConnectionError:  # it left while it stood in the backlog
                continue
            except OSError as error:
                self._warn(f"cannot take a connection: {error.strerror}")
                await self._make_room()
                continue
            try:
                while len(self._open) >= (cap := self._cap()):
                    self._warn(f"has {cap} connections, the most that it takes. Idle ones are closed to make room")
                    await self._make_room()
            except asyncio.CancelledError:
                peer.close()
                raise
            connection = TimedConnection(self.protocol())
            self._open.add(connection)
            self.tasks.start(self._hold(peer, connection), "a connection")

    def _cap(self) -> int:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # a gateway raises it after it has begun to listen
        return _MOST if files < 0 else min(_MOST, int(files * self.share))

    async def _hold(self, peer: socket.socket, connection: TimedConnection) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, peer)
            await connection.closed.wait()
        except OSError:
            peer.close()
        finally:
            self._open.discard(connection)

    async def _make_room(self) -> None:
        """Closes the older half of those that wait, uploads and downloads last, and none that is being served."""
        began = asyncio.get_running_loop().time()
        # In steps, so that a request that has arrived is read first even on a busy loop.
        for _ in range(4):
            await asyncio.sleep(0.02)
        waiting = {each: since for each in self._open if (since := each.waiting_since) is not None and since < began}
        ranked = sorted(waiting, key=lambda each: (each.transferring, waiting[each]))
        for connection in ranked[: (len(ranked) + 1) // 2]:
            connection.abort()
        await asyncio.sleep(0.005)  # for their files to be closed

    def _warn(self, what: str) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("Port %d %s.", self.listener.getsockname()[1], what)
