"""The browser's only way to the network: a SOCKS5 proxy on loopback that puts each connection to the guard.

Request interception would miss redirects, WebSockets and workers, and would leave look-ups to the browser.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from ipaddress import ip_address

from yarl import URL

from madang.core.tools import ToolError
from madang.system.connections import TimedConnection, accepting
from madang.system.network import SOCKS, NetworkFault, NetworkPolicy
from madang.system.tasks import Background

# Gives the addresses that may be connected to, and the policy that says whether a proxy is asked instead.
Judge = Callable[[str, int], Awaitable[tuple[Sequence[str], NetworkPolicy]]]
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_CONNECT = 1
_NAMED = 3
_ADDRESS_BYTES = {1: 4, 4: 16}
_GRANTED, _REFUSED = (bytes((5, code, 0, 1, 0, 0, 0, 0, 0, 0)) for code in (0, 2))
_CONNECT_SECONDS = 10
_TUNNEL_SECONDS = 30
_TLS_HANDSHAKE = b"\x16"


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
    with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
        host, port = await _destination(reader, writer)
        if isinstance(connection := writer.transport.get_protocol(), TimedConnection):
            connection.serve()
        granted = False
        try:
            addresses, policy = await judge(host, port)
            if granted := bool(policy.proxy_to(host, port) or policy.proxy_to(host, port, plain=True)):
                writer.write(_GRANTED)  # which proxy applies shows only in what the browser then sends
                far_reader, far_writer = await _pass_on(reader, policy, host, addresses, port)
            else:
                far_reader, far_writer = await _connect(host, addresses, port)
                writer.write(_GRANTED)
        except (ToolError, NetworkFault) as error:
            failed(str(error))
            writer.write(b"" if granted else _REFUSED)
            return
        with closing(far_writer):
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _pass_on(
    reader: asyncio.StreamReader, policy: NetworkPolicy, host: str, addresses: Sequence[str], port: int
) -> _Streams:
    """Plain HTTP goes to the owner's proxy as a request, because most proxies make no tunnel to port 80."""
    start = await reader.readexactly(1)
    if plain := start != _TLS_HANDSHAKE:
        start += await reader.readuntil(b"\r\n\r\n")
    if not (proxy := policy.proxy_to(host, port, plain=plain)):
        streams = await _connect(host, addresses, port)
    elif plain and proxy.scheme not in SOCKS and b"\r\nupgrade:" not in start.lower():
        first, *headers = start.decode("latin-1").strip("\r\n").split("\r\n")
        first = first.replace(" /", f" {URL.build(scheme='http', host=host, port=port)}/", 1)
        kept = [line for line in headers if not line.lower().startswith("connection:")]
        start = "\r\n".join([first, *kept, *proxy.login_headers, "Connection: close", "", ""]).encode("latin-1")
        streams = await asyncio.open_connection(sock=await proxy.dial())
    else:
        streams = await asyncio.open_connection(sock=await asyncio.wait_for(proxy.tunnel(host, port), _TUNNEL_SECONDS))
    streams[1].write(start)
    return streams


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


async def _connect(host: str, addresses: Sequence[str], port: int) -> _Streams:
    for address in addresses[:4]:
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
    raise ToolError(f"{host} takes no connection on port {port}.")


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
