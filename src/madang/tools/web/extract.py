"""Parses pages in a short-lived child, so that a bad file costs the gateway no memory or time."""

import asyncio
import json
from importlib.util import find_spec
from subprocess import DEVNULL, PIPE

from madang.core.codec import storable
from madang.core.tools import ToolError
from madang.extras import how_to_install
from madang.system.children import child, python_child, python_env

_SECONDS = 120


def require_extra(module: str, extra: str, purpose: str) -> None:
    if not find_spec(module):
        raise ToolError(
            f"{purpose} needs the `{extra}` extra, which is not installed. For the owner: {how_to_install(extra)}"
        )


class Extractor:
    """Extracts text in a child process."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(2)

    async def html(
        self, body: bytes, url: str, charset: str, *, markdown: bool, main: bool, chars: int
    ) -> tuple[str, str]:
        """The title and the text. With `main`, menus, sidebars and footers are left out."""
        job = {"url": url, "charset": charset, "markdown": markdown, "main": main, "chars": chars}
        return await self._run(body, job)

    async def _run(self, body: bytes, job: dict[str, object]) -> tuple[str, str]:
        argv = python_child("madang.tools.web.extract_child", json.dumps(job))
        async with self._slots, child(argv, cwd=None, env=python_env(), stdin=PIPE, stderr=DEVNULL) as process:
            try:
                answer = json.loads((await asyncio.wait_for(process.communicate(body), _SECONDS))[0])
            except (TimeoutError, ValueError):
                answer = {"error": "parsing it took too much time or memory"}
        if "error" in answer:
            raise ToolError(f"The page cannot be read: {answer['error']}.")
        return storable(answer.get("title", "")), storable(answer["text"])
