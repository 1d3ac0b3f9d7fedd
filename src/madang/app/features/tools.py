"""The everyday tools, MCP servers, tool plugins, tool search and the cutting of large results."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from madang.app.parts import Parts
from madang.core.codec import Json
from madang.core.messages import ToolCall
from madang.core.runs import Run
from madang.core.tools import Tool, ToolContext, ToolError
from madang.core.turn import Turn
from madang.tools.plugins import ToolPlugins, load_plugins
from madang.tools.results import LargeResults
from madang.tools.search import tool_search, with_found
from madang.tools.web.addresses import Network
from madang.tools.web.settings import SWITCHED, switched_off

if TYPE_CHECKING:
    from madang.tools.mcp.servers import McpServers


def network_of(parts: Parts) -> Network:
    """For `parts.shared`: how the web tools look up hosts."""
    return Network()


def install(parts: Parts) -> None:
    extensions = parts.extensions
    results = LargeResults(parts.config)
    shelf = _Shelf(parts, results)
    extensions.tool_sources += [shelf.tools, shelf.mcp_tools]
    extensions.tool_filters += [shelf.switched_on, with_found]
    extensions.tool_gates.append(shelf.gate)
    extensions.result_filters.append(results.cut)
    extensions.path_roots.append(results.roots)
    extensions.turn_starts.append(shelf.explain)
    parts.resources.append(shelf.open)
    parts.health |= {"plugins": shelf.broken_plugins, "mcp": shelf.mcp_health}


class _Shelf:
    """Imports and defines the tools when the first turn needs them."""

    def __init__(self, parts: Parts, results: LargeResults) -> None:
        self._parts = parts
        self._results = results
        self._own: list[Tool] = []
        self._plugins = ToolPlugins()
        self._servers: McpServers | None = None
        self._loading = asyncio.Lock()
        self._closing = AsyncExitStack()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._closing:
            yield

    async def tools(self, run: Run) -> Sequence[Tool]:
        async with self._loading:
            if not self._own:
                self._own, self._plugins = await asyncio.to_thread(self._load)
        return [*self._plugins.tools, *self._own]

    def _load(self) -> tuple[list[Tool], ToolPlugins]:
        from madang.tools.patch import apply_patch
        from madang.tools.status import status_tool
        from madang.tools.web.browser import BrowserTool
        from madang.tools.web.extract import Extractor
        from madang.tools.web.tools import web_tools

        parts = self._parts
        parser = Extractor()
        network = parts.shared(network_of)
        browsing = BrowserTool(parts.config, parts.clock, network, self._results, parser)
        self._closing.push_async_callback(browsing.close)
        status = status_tool(parts.config, parts.clock, parts.extensions.commands)
        own = [
            *web_tools(parts.config, parts.http, network, parser),
            browsing.define(),
            apply_patch,
            status,
            tool_search,
        ]
        return own, load_plugins(tool.name for tool in own)

    async def mcp_tools(self, run: Run) -> Sequence[Tool]:
        parts = self._parts
        if not parts.config.current.mcp.servers:
            return ()
        if not self._servers:
            from madang.tools.mcp.servers import McpServers

            self._servers = McpServers(parts.config, parts.store.records, parts.clock, parts.extensions.mask)
            self._closing.push_async_callback(self._servers.close)
        return await self._servers.tools(run)

    def switched_on(self, turn: Turn, tools: Sequence[Tool]) -> Sequence[Tool]:
        off = [name for name in SWITCHED if switched_off(self._parts.config.current, turn.run, name)]
        return [tool for tool in tools if tool.name not in off]

    async def gate(self, ctx: ToolContext, call: ToolCall) -> None:
        if setting := switched_off(self._parts.config.current, ctx.run, call.name):
            raise ToolError(f"Refused: {setting} is false. The owner can change that.")

    async def explain(self, turn: Turn) -> None:
        if self._plugins.problems:
            turn.record("tools", brokenPlugins=self._plugins.problems)
        if self._servers and (problems := self._servers.problems(turn.run.agent.id)):
            turn.record("tools", brokenServers=problems)

    async def broken_plugins(self) -> list[str]:
        return list(self._plugins.problems.values())

    async def mcp_health(self) -> list[Json]:
        return await self._servers.health() if self._servers else []
