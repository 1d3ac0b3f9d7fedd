"""The process's one HTTP client, and the checks on what arrives: a body's size and a caller's secret."""

import hmac
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from madang.core.codec import storable

if TYPE_CHECKING:
    import aiohttp


class Http(AbstractAsyncContextManager["Http"]):
    """Calling it gives the shared session, which has no deadline of its own: give each request one."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    def __call__(self) -> "aiohttp.ClientSession":
        import aiohttp

        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=2048),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            )
        return self._session

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def read_up_to(stream: "aiohttp.StreamReader", limit: int) -> tuple[bytes, bool]:
    """The body of a response or request, and whether that is all of it."""
    body = bytearray()
    async for chunk in stream.iter_chunked(1 << 16):
        body += chunk
        if len(body) > limit:
            return bytes(body[:limit]), False
    return bytes(body), True


def same_secret(given: str | None, secret: str | None) -> bool:
    """Compares in constant time. Nothing matches a secret that is not set."""
    if not given or not secret:
        return False
    return hmac.compare_digest(storable(given).encode(), storable(secret).encode())
