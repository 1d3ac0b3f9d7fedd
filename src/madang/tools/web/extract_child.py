"""The child that parses what strangers wrote: a job as its argument, bytes on stdin, and JSON on stdout."""

import json
import logging
import sys
from functools import partial
from typing import Any

from madang.system.charsets import decode_declared
from madang.system.html import convert_html
from madang.system.limited import limit_this_process

_NAVIGATION = (
    *("nav", ".sidebar", "#sidebar", ".navbar", ".breadcrumb"),
    *(f"[role={role}]" for role in ("navigation", "banner", "search")),
)
_MARGINS = ("aside", "footer", "[role=complementary]", "[role=contentinfo]")


def _html(body: bytes, job: dict[str, Any]) -> dict[str, str]:
    html = decode_declared(body, job["charset"])
    convert = partial(convert_html, html, markdown=job["markdown"], url=job["url"])
    page = convert(without=_NAVIGATION, margins=_MARGINS) if job["main"] else None
    if not (page and page.text):  # a page may be all navigation, as a site map is
        page = convert()
    return {"title": page.title, "text": page.text[: job["chars"]]}


def main() -> None:
    limit_this_process()
    logging.disable()
    job = json.loads(sys.argv[1])
    try:
        answer = _html(sys.stdin.buffer.read(), job)
    except Exception as error:  # noqa: BLE001 - damaged files make parsers raise anything
        answer = {"error": f"it is damaged or of an unknown kind ({type(error).__name__})"}
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
