"""The child that parses what strangers wrote: a job as its argument, bytes on stdin, and JSON on stdout."""

import base64
import io
import json
import logging
import resource
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from madang.tools.web.charsets import decode_page
from madang.tools.web.markup import readable

_CPU_SECONDS = 30
_MEMORY_BYTES = 2 << 30
_IMAGE_SIDE = 1568


def _html(body: bytes, job: dict[str, Any]) -> dict[str, str]:
    html = decode_page(body, job["charset"])
    title, text = readable(html, job["url"], markdown=job["markdown"])
    if job["rich"] and find_spec("trafilatura"):
        import trafilatura

        form = "markdown" if job["markdown"] else "txt"
        article = trafilatura.extract(html, url=job["url"], output_format=form, include_links=job["markdown"]) or ""
        # On a page that is no article, such as a list of links or prices, it keeps next to nothing.
        if len(article) >= max(500, len(text) // 5):
            text = article
    return {"title": title, "text": text[: job["chars"]]}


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


def _image(body: bytes, job: dict[str, Any]) -> dict[str, str]:
    from PIL import Image, ImageOps

    opened = Image.open(io.BytesIO(body), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
    opened.thumbnail((_IMAGE_SIDE, _IMAGE_SIDE))
    picture = ImageOps.exif_transpose(opened).convert("RGBA")
    flat = Image.new("RGB", picture.size, "white")
    out = io.BytesIO()
    flat.paste(picture, mask=picture)
    flat.save(out, "JPEG", quality=85)
    return {"text": base64.b64encode(out.getvalue()).decode()}


def main() -> None:
    for limit, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_CPU, _CPU_SECONDS),
        (resource.RLIMIT_AS, _MEMORY_BYTES),
    ):
        with suppress(ValueError, OSError):  # macOS has no limit on memory
            resource.setrlimit(limit, (most, most))
    logging.disable()
    job = json.loads(sys.argv[1])
    try:
        answer = {"html": _html, "pdf": _pdf, "image": _image}[job["kind"]](sys.stdin.buffer.read(), job)
    except Exception as error:  # noqa: BLE001 - damaged files make parsers raise anything
        answer = {"error": f"it is damaged or of an unknown kind ({type(error).__name__})"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
