"""The process's one HTTP client, and the checks on what arrives: a body's size and a caller's secret."""

import hmac
import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from madang.core.codec import storable
from madang.system.network import NetworkPolicy

if TYPE_CHECKING:
    import aiohttp

    from madang.system.connector import PolicyConnector


class Http(AbstractAsyncContextManager["Http"]):
    """Calling it gives the shared session, which has no deadline of its own: give each request one.

    It follows the proxy and certificate variables in `env`, which is the config's wherever there is a config.
    """

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self._session: aiohttp.ClientSession | None = None
        self.follow(env)

    def follow(self, env: Mapping[str, str]) -> None:
        self.policy = NetworkPolicy(env)

    def __call__(self) -> "aiohttp.ClientSession":
        import aiohttp

        if self._session is None:
            deadline = aiohttp.ClientTimeout(total=None, sock_connect=30)
            self._session = self.session(cookie_jar=aiohttp.DummyCookieJar(), timeout=deadline)
        return self._session

    def connector(self, **options: Any) -> "PolicyConnector":
        """For a library that makes its own session."""
        from madang.system.connector import PolicyConnector

        return PolicyConnector(lambda: self.policy, limit=2048, **options)

    def session(self, connector: "PolicyConnector | None" = None, **options: Any) -> "aiohttp.ClientSession":
        """A session apart from the shared one, which the caller closes."""
        import aiohttp

        connector = connector or self.connector()
        return aiohttp.ClientSession(connector=connector, middlewares=[connector.check_login], **options)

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
