"""Parses pages in a short-lived child, so that a bad file costs the gateway no memory or time."""

import json
from importlib.util import find_spec

from madang.core.codec import storable
from madang.core.tools import ToolError
from madang.extras import how_to_install
from madang.system.parsing_child import json_of


def require_extra(module: str, extra: str, purpose: str) -> None:
    if not find_spec(module):
        raise ToolError(
            f"{purpose} needs the `{extra}` extra, which is not installed. For the owner: {how_to_install(extra)}"
        )


async def extract_html(
    body: bytes, url: str, charset: str, *, markdown: bool, main: bool, chars: int
) -> tuple[str, str]:
    """The title and the text. With `main`, menus, sidebars and footers are left out."""
    job = {"url": url, "charset": charset, "markdown": markdown, "main": main, "chars": chars}
    answer = await json_of("madang.tools.web.extract_child", json.dumps(job), data=body)
    answer = answer or {"error": "parsing it took too much time or memory"}
    if "error" in answer:
        raise ToolError(f"The page cannot be read: {answer['error']}.")
    return storable(answer.get("title", "")), storable(answer["text"])
