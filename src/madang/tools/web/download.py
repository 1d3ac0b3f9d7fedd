"""One guarded GET. Every hop of a redirect is judged before anything is sent to it."""

import asyncio
import socket
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from madang import __version__
from madang.config.schema.web_tools import Fetch
from madang.core.tools import ToolError
from madang.system.http import read_up_to
from madang.tools.web.addresses import AddressGuard, web_url

USER_AGENT = f"Mozilla/5.0 (compatible; Madang/{__version__})"
_ACCEPT = "text/markdown, text/html;q=0.9, */*;q=0.5"
_REDIRECTS = (301, 302, 303, 307, 308)


@dataclass(frozen=True, slots=True)
class Download:
    """The response to a GET."""

    url: URL
    status: int
    media_type: str
    charset: str
    body: bytes
    is_whole: bool


class _Judged(AbstractResolver):
    """Answers with what the guard saw, since a second look-up could be answered differently."""

    def __init__(self) -> None:
        self.addresses: list[str] = []

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        families = {address: socket.AF_INET6 if ":" in address else socket.AF_INET for address in self.addresses}
        return [
            ResolveResult(hostname=host, host=address, port=port, family=kind, proto=0, flags=socket.AI_NUMERICHOST)
            for address, kind in families.items()
        ]

    async def close(self) -> None:
        pass


async def download(url: URL, guard: AddressGuard, settings: Fetch) -> Download:
    judged = _Judged()
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=judged, use_dns_cache=False),
        headers={"User-Agent": settings.user_agent or USER_AGENT, "Accept": _ACCEPT},
        timeout=aiohttp.ClientTimeout(total=None),
        max_field_size=1 << 16,  # the security policies of large sites exceed the usual 8 KB
    )
    try:
        async with session, asyncio.timeout(settings.timeout_seconds):
            for _ in range(settings.max_redirects + 1):
                judged.addresses = await guard.addresses(url.raw_host or "", url.port or 0)
                async with session.get(url, allow_redirects=False) as response:
                    if response.status in _REDIRECTS and "Location" in response.headers:
                        url = web_url(response.headers["Location"], url)
                        continue
                    body, is_whole = await read_up_to(response.content, settings.max_response_bytes)
                    return Download(url, response.status, response.content_type, response.charset or "", body, is_whole)
    except TimeoutError:
        waited = f"{settings.timeout_seconds:g} seconds (tools.web.fetch.timeoutSeconds)"
        raise ToolError(f"{url.host} did not finish its answer in {waited}.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ToolError(f"Cannot fetch from {url.host}: {str(error)[:300] or type(error).__name__}") from None
    raise ToolError(f"Gave up at {url.host} after {settings.max_redirects} redirects (tools.web.fetch.maxRedirects).")
