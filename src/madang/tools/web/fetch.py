"""`web_fetch`: one guarded GET, and its answer in a form that a model can read."""

import asyncio
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from madang import __version__
from madang.config.schema.web_tools import Fetch
from madang.core.messages import Content, Text
from madang.core.outside import mark_outside
from madang.core.tools import ToolError
from madang.documents.kinds import is_document
from madang.documents.reading import EXCERPT_CHARS, Excerpt, read_document
from madang.system.charsets import decode_declared
from madang.system.http import Http, read_up_to
from madang.system.images import MAX_PICTURE_BYTES, image_type, pictures_of
from madang.tools.web.addresses import AddressGuard, web_url
from madang.tools.web.extract import extract_html

USER_AGENT = f"Mozilla/5.0 (compatible; Madang/{__version__})"
_ACCEPT = "text/markdown, text/html;q=0.9, */*;q=0.5"
_REDIRECTS = (301, 302, 303, 307, 308)
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", re.IGNORECASE)
_ERROR_CHARS = 500
_SNIFFED_BYTES = 1000


@dataclass(frozen=True, slots=True)
class Download:
    """The response to a GET."""

    url: URL
    status: int
    media_type: str
    charset: str
    body: bytes
    is_whole: bool


class PinnedResolver(aiohttp.ThreadedResolver):
    """Answers with what the guard saw, since a second look-up could be answered differently."""

    def __init__(self, http: Http, addresses: Sequence[str] = ()) -> None:
        super().__init__()
        self._proxies = {proxy.host for proxy in http.policy.proxies}
        self.addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        if host in self._proxies:
            return await super().resolve(host, port, family)
        if not self.addresses:
            raise socket.gaierror(socket.EAI_NONAME, "the host was not found")
        families = {address: socket.AF_INET6 if ":" in address else socket.AF_INET for address in self.addresses}
        return [
            ResolveResult(hostname=host, host=address, port=port, family=kind, proto=0, flags=socket.AI_NUMERICHOST)
            for address, kind in families.items()
        ]


async def _download(url: URL, guard: AddressGuard, settings: Fetch) -> Download:
    """Every hop of a redirect is judged before anything is sent to it."""
    http = guard.network.http
    resolver = PinnedResolver(http)
    session = http.session(
        http.connector(resolver=resolver, use_dns_cache=False),
        headers={"User-Agent": settings.user_agent or USER_AGENT, "Accept": _ACCEPT},
        timeout=aiohttp.ClientTimeout(total=None),
        max_field_size=1 << 16,  # the security policies of large sites exceed the usual 8 KB
    )
    try:
        async with session, asyncio.timeout(settings.timeout_seconds):
            for _ in range(settings.max_redirects + 1):
                resolver.addresses = await guard.addresses(url.raw_host or "", url.port or 0)
                async with session.get(url, allow_redirects=False) as response:
                    if response.status in _REDIRECTS and "Location" in response.headers:
                        url = web_url(response.headers["Location"], url)
                        continue
                    body, is_whole = await _body(response.content, settings)
                    return Download(url, response.status, response.content_type, response.charset or "", body, is_whole)
    except TimeoutError:
        waited = f"{settings.timeout_seconds:g} seconds (tools.web.fetch.timeoutSeconds)"
        raise ToolError(f"{url.host} did not finish its answer in {waited}.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ToolError(f"Cannot fetch from {url.host}: {str(error)[:300] or type(error).__name__}") from None
    raise ToolError(f"Gave up at {url.host} after {settings.max_redirects} redirects (tools.web.fetch.maxRedirects).")


async def _body(stream: aiohttp.StreamReader, settings: Fetch) -> tuple[bytes, bool]:
    """The start of a document or picture is of no use, so unless the owner set a limit they get a higher one."""
    try:
        start = await stream.readexactly(_SNIFFED_BYTES)
    except asyncio.IncompleteReadError as short:
        return short.partial, True
    is_default = "max_response_bytes" not in settings.model_fields_set
    is_file = is_document(start) or image_type(start)
    limit = MAX_PICTURE_BYTES if is_default and is_file else settings.max_response_bytes
    rest, is_whole = await read_up_to(stream, limit - len(start))
    return start + rest, is_whole


async def fetch(
    address: str, guard: AddressGuard, settings: Fetch, *, markdown: bool, chars: int, first: int = 1
) -> Content:
    page = await _download(web_url(address), guard, settings)
    source = str(page.url.with_user(None))
    limit = min(chars or settings.max_chars, settings.max_chars)
    too_large = f"over {len(page.body):,} bytes (tools.web.fetch.maxResponseBytes)"
    if page.status >= 400:
        said = (await _text(page, False, True, _ERROR_CHARS))[1][:_ERROR_CHARS] if _is_text(page) else ""
        raise ToolError(f"{page.url.host} answered HTTP {page.status}." + (said and f"\n{mark_outside(said, source)}"))
    if not page.is_whole and (is_document(page.body) or image_type(page.body)):
        raise ToolError(f"The file is {too_large}.")
    if image_type(page.body):
        return (Text(mark_outside("The image that follows.", source)), *await pictures_of(page.body))
    excerpt = Excerpt("")
    if is_document(page.body):
        excerpt = await read_document(page.body, first, chars=min(limit, EXCERPT_CHARS))
        title, text = "", excerpt.text
    elif _is_text(page):
        title, text = await _text(page, markdown, settings.readability, limit + 1)
    else:
        raise ToolError(f"This is {page.media_type[:80]}. web_fetch reads pages, text, documents and images.")
    notes = [] if page.is_whole else [f"[The rest was not downloaded: it is {too_large}.]"]
    if len(text) > limit:
        setting = "maxChars" if limit == chars else "tools.web.fetch.maxChars"
        notes.append(f"[Cut at {limit:,} characters by {setting}.]")
    if not text.strip():
        notes.append("[The page has no text. If it needs JavaScript, use the browser tool.]")
    notes += filter(None, [excerpt.rest])
    body = f"Title: {title[:300]}\n\n{text[:limit]}" if title else text[:limit]
    return (Text("\n".join([mark_outside(body, source), *notes])), *excerpt.pictures)


def _is_text(page: Download) -> bool:
    return page.media_type.startswith("text/") or b"\0" not in page.body[:4096]


async def _text(page: Download, markdown: bool, main: bool, chars: int) -> tuple[str, str]:
    undeclared = page.media_type == "application/octet-stream"
    if page.media_type in ("text/html", "application/xhtml+xml") or (undeclared and _HTML_START.match(page.body)):
        return await extract_html(page.body, str(page.url), page.charset, markdown=markdown, main=main, chars=chars)
    return "", (await asyncio.to_thread(decode_declared, page.body[: 4 * chars + 4], page.charset)).replace("\0", "")
