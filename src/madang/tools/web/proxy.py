"""The browser's only way to the network: a SOCKS5 proxy on loopback that puts each connection to the guard.

Request interception would miss redirects, WebSockets and workers, and would leave look-ups to the browser.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address

from madang.core.tools import ToolError
from madang.system.connections import TimedConnection, accepting
from madang.system.tasks import Background

Judge = Callable[[str, int], Awaitable[Sequence[str]]]
_CONNECT = 1
_NAMED = 3
_ADDRESS_BYTES = {1: 4, 4: 16}
_GRANTED, _REFUSED = (bytes((5, code, 0, 1, 0, 0, 0, 0, 0, 0)) for code in (0, 2))
_CONNECT_SECONDS = 10


@asynccontextmanager
async def guarded_proxy(judge: Judge, failed: Callable[[str], None]) -> AsyncIterator[str]:
    """Yields the proxy's address. `failed` is told why a connection was not made."""
    async with Background() as tasks:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.start(_serve(reader, writer, judge, failed), "a browser connection")

        def protocol() -> asyncio.Protocol:
            return asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)

        listener = socket.create_server(("127.0.0.1", 0))
        # Each connection holds a second file for its far end.
        async with accepting(listener, protocol, share=1 / 8):
            yield f"socks5://127.0.0.1:{listener.getsockname()[1]}"


async def _serve(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, judge: Judge, failed: Callable[[str], None]
) -> None:
    with closing(writer), suppress(OSError, EOFError, ValueError):
        host, port = await _destination(reader, writer)
        if isinstance(connection := writer.transport.get_protocol(), TimedConnection):
            connection.serve()
        try:
            far_reader, far_writer = await _connect(host, await judge(host, port), port)
        except ToolError as error:
            failed(str(error))
            writer.write(_REFUSED)
            return
        with closing(far_writer):
            writer.write(_GRANTED)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _destination(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    version, methods = await reader.readexactly(2)
    if version != 5:
        raise ValueError("not SOCKS5")
    await reader.readexactly(methods)
    writer.write(b"\5\0")
    _, command, _, kind = await reader.readexactly(4)
    if command != _CONNECT or kind not in (_NAMED, *_ADDRESS_BYTES):
        raise ValueError("not a request to connect")
    raw = await reader.readexactly(_ADDRESS_BYTES.get(kind) or (await reader.readexactly(1))[0])
    host = raw.decode("ascii").strip("[]") if kind == _NAMED else str(ip_address(raw))
    return host, int.from_bytes(await reader.readexactly(2))


async def _connect(host: str, addresses: Sequence[str], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses[:4]:
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
    raise ToolError(f"{host} takes no connection on port {port}.")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
