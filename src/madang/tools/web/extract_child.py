"""The child that parses what strangers wrote: a job as its argument, bytes on stdin, and JSON on stdout."""

import io
import json
import logging
import resource
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from madang.system.charsets import decode_declared
from madang.system.html import convert_html

_CPU_SECONDS = 30
_MEMORY_BYTES = 2 << 30
_NAVIGATION = (
    *("nav", ".sidebar", "#sidebar", ".navbar", ".breadcrumb"),
    *(f"[role={role}]" for role in ("navigation", "banner", "search")),
)
_MARGINS = ("aside", "footer", "complementary", "contentinfo")


def _html(body: bytes, job: dict[str, Any]) -> dict[str, str]:
    html = decode_declared(body, job["charset"])
    convert = partial(convert_html, html, markdown=job["markdown"], url=job["url"])
    page = convert(without=_NAVIGATION, margins=_MARGINS) if job["main"] else None
    if not (page and page.text):  # a page may be all navigation, as a site map is
        page = convert()
    return {"title": page.title, "text": page.text[: job["chars"]]}


def _pdf(body: bytes, job: dict[str, Any]) -> dict[str, str]:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(body))
    if reader.is_encrypted and not reader.decrypt(""):
        return {"error": "it needs a password"}
    pages = []
    size = 0
    for number, page in enumerate(reader.pages, 1):
        if text := page.extract_text().strip():
            pages.append(f"[Page {number} of {len(reader.pages)}]\n{text}")
        if (size := size + len(text)) > job["chars"]:
            break
    if not pages:
        return {"error": "it holds no text, so it is probably a scan"}
    return {"title": str((reader.metadata and reader.metadata.title) or ""), "text": "\n\n".join(pages)[: job["chars"]]}


def main() -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: _CPU_SECONDS, resource.RLIMIT_AS: _MEMORY_BYTES}
    for limit, most in limits.items():
        with suppress(ValueError, OSError):  # macOS has no limit on memory
            resource.setrlimit(limit, (most, most))
    logging.disable()
    job = json.loads(sys.argv[1])
    try:
        answer = {"html": _html, "pdf": _pdf}[job["kind"]](sys.stdin.buffer.read(), job)
    except Exception as error:  # noqa: BLE001 - damaged files make parsers raise anything
        answer = {"error": f"it is damaged or of an unknown kind ({type(error).__name__})"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
