"""Turns what an address serves into something that a model can read."""

import asyncio
import re

from madang.config.schema.web_tools import Fetch
from madang.core.messages import Content, Text
from madang.core.outside import mark_outside
from madang.core.tools import ToolError
from madang.system.charsets import decode_declared
from madang.tools.files import image_type
from madang.tools.web.addresses import AddressGuard, web_url
from madang.tools.web.download import Download, download
from madang.tools.web.extract import Extractor

_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", re.IGNORECASE)
_ERROR_CHARS = 500


async def fetch(
    address: str, guard: AddressGuard, settings: Fetch, parser: Extractor, *, markdown: bool, chars: int
) -> Content:
    page = await download(web_url(address), guard, settings)
    source = str(page.url.with_user(None))
    limit = min(chars or settings.max_chars, settings.max_chars)
    too_large = f"over {settings.max_response_bytes:,} bytes (tools.web.fetch.maxResponseBytes)"
    if page.status >= 400:
        said = (await _text(page, parser, False, True, _ERROR_CHARS))[1][:_ERROR_CHARS] if _is_text(page) else ""
        raise ToolError(f"{page.url.host} answered HTTP {page.status}." + (said and f"\n{mark_outside(said, source)}"))
    is_pdf = page.body[:1024].lstrip().startswith(b"%PDF-")
    if not page.is_whole and (is_pdf or image_type(page.body)):
        raise ToolError(f"The file is {too_large}.")
    if image_type(page.body):
        return (Text(mark_outside("The image that follows.", source)), await parser.image(page.body))
    if is_pdf:
        title, text = await parser.pdf(page.body, limit + 1)
    elif _is_text(page):
        title, text = await _text(page, parser, markdown, settings.readability, limit + 1)
    else:
        raise ToolError(f"This is {page.media_type[:80]}. web_fetch reads pages, text, PDFs and images.")
    notes = [] if page.is_whole else [f"[The rest was not downloaded: it is {too_large}.]"]
    if len(text) > limit:
        notes.append(
            f"[Cut at {limit:,} characters by {'maxChars' if limit == chars else 'tools.web.fetch.maxChars'}.]"
        )
    if not text.strip():
        notes.append("[The page has no text. If it needs JavaScript, use the browser tool.]")
    body = f"Title: {title[:300]}\n\n{text[:limit]}" if title else text[:limit]
    return (Text("\n".join([mark_outside(body, source), *notes])),)


def _is_text(page: Download) -> bool:
    return page.media_type.startswith("text/") or b"\0" not in page.body[:4096]


async def _text(page: Download, parser: Extractor, markdown: bool, main: bool, chars: int) -> tuple[str, str]:
    undeclared = page.media_type == "application/octet-stream"
    if page.media_type in ("text/html", "application/xhtml+xml") or (undeclared and _HTML_START.match(page.body)):
        return await parser.html(page.body, str(page.url), page.charset, markdown=markdown, main=main, chars=chars)
    return "", (await asyncio.to_thread(decode_declared, page.body[: 4 * chars + 4], page.charset)).replace("\0", "")
