"""`web_fetch`, `web_search` and `view_image`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator

from madang.config.live import LiveConfig
from madang.config.schema.web_tools import Search
from madang.config.snapshot import Config
from madang.core.messages import Content, Image, Text, ToolCall
from madang.core.runs import Run
from madang.core.tools import Tool, ToolContext, ToolError, Toolset
from madang.core.turn import Turn
from madang.permissions.settings import agents_of, overlaid, scopes
from madang.system.http import Http
from madang.system.images import pictures_of
from madang.tools.define import tool
from madang.tools.files import load
from madang.tools.web.addresses import AddressGuard, Network

_MAX_IMAGES = 8
_MAX_HITS = 20
_SHORT_PERIODS = {"pd": "day", "pw": "week", "pm": "month", "py": "year"}
Period = Annotated[
    Literal["day", "week", "month", "year"], BeforeValidator(lambda word: _SHORT_PERIODS.get(str(word), word))
]


class WebTools(Toolset):
    """The tools that fetch, search and show images, and the settings that switch a web tool off."""

    def __init__(self, config: LiveConfig, http: Http, network: Network) -> None:
        self._config = config
        self._http = http
        self._network = network

    def switched_on(self, turn: Turn, tools: Sequence[Tool]) -> Sequence[Tool]:
        return [one for one in tools if not _switched_off(self._config.current, turn.run, one.name)]

    async def gate(self, ctx: ToolContext, call: ToolCall) -> None:
        if setting := _switched_off(self._config.current, ctx.run, call.name):
            raise ToolError(f"Refused: {setting} is false. The owner can change that.")

    @tool(group="web", effects=["uses_network", "brings_outside_text"], repeatable=True)
    async def web_fetch(
        self,
        ctx: ToolContext,
        url: str,
        extract_mode: Literal["markdown", "text"] | None = None,
        max_chars: int = 0,
        offset: Annotated[int, "A document's first page"] = 0,
    ) -> Content:
        """Read a web page, document or image at a URL."""
        from madang.tools.web.fetch import fetch

        agents = agents_of(ctx.run.session, ctx.run.authority)
        blocks = [overlaid([tools.web.fetch for _, tools in scopes(self._config.current, one)]) for one in agents]
        guard = AddressGuard(self._network, [block.ssrf_policy for block in blocks], "tools.web.fetch.ssrfPolicy")
        markdown = extract_mode != "text"
        return await fetch(url, guard, blocks[0], markdown=markdown, chars=max(max_chars, 0), first=max(offset, 1))

    @tool(group="web", effects=["uses_network", "brings_outside_text"], repeatable=True)
    async def web_search(
        self,
        ctx: ToolContext,
        query: str,
        count: int = 0,
        country: Annotated[str, "As KR"] = "",
        language: Annotated[str, "As ko"] = "",
        freshness: Period | None = None,
    ) -> str:
        """Search the web."""
        from madang.tools.web.engines import SearchEngines, SearchQuery

        config = self._config.current
        if not query.strip():
            raise ToolError("The query is empty. Give the words to search for.")
        settings = _search_settings(config, ctx.run.agent.id)
        wanted = min(count, _MAX_HITS) if count > 0 else settings.max_results
        asked = SearchQuery(query, wanted, country.strip(), language.strip().lower(), freshness or "")
        return await SearchEngines(self._http(), settings, config.env).search(asked)

    @tool(group="media", aliases=["image"], effects=["reads_files"], repeatable=True, deferred=True)
    async def view_image(
        self, ctx: ToolContext, path: str = "", paths: tuple[str, ...] = (), prompt: str = ""
    ) -> Content:
        """Look at image files, such as photos and screenshots. Large ones are scaled down."""
        names = list(filter(None, (path, *paths)))
        if not 0 < len(names) <= _MAX_IMAGES:
            raise ToolError(f"Give `path`, or up to {_MAX_IMAGES} `paths`.")
        shown: list[Text | Image] = []
        for name in names:
            if name.startswith(("http://", "https://")):
                raise ToolError(f"{name} is on the web. Look at it with web_fetch.")
            body = await asyncio.to_thread(lambda given: load(ctx.resolve(given, "read")), name)
            shown += (Text(name), *await pictures_of(body))
        return (*shown, Text(prompt)) if prompt else tuple(shown)


def _search_settings(config: Config, agent: str) -> Search:
    for key, _ in scopes(config, agent):
        if reason := config.unavailable(f"{key}.web.search"):  # another provider must not get the query instead
            raise ToolError(reason)
    blocks = [tools.web.search for _, tools in scopes(config, agent)]
    # A key or address belongs to its provider, so naming another provider does not inherit them.
    named = [at for at, block in enumerate(blocks) if block.provider and block.provider != blocks[0].provider]
    return overlaid(blocks[named[-1] if named else 0 :])


def _switched_off(config: Config, run: Run, name: str) -> str | None:
    """The setting that keeps a web tool from this run, if one does."""
    if name == "browser":
        return None if config.browser.enabled else "browser.enabled"
    if name not in ("web_fetch", "web_search"):
        return None
    part = name.removeprefix("web_")
    blocks = (block for agent in agents_of(run.session, run.authority) for block in scopes(config, agent))
    return next((f"{key}.web.{part}.enabled" for key, tools in blocks if not getattr(tools.web, part).enabled), None)
