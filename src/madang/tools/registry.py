"""The tools of a running gateway: those of the `madang.tools` entry points, then those of MCP servers."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import Json
from madang.core.masking import Mask
from madang.core.runs import Run
from madang.core.tools import Tool, Toolset
from madang.core.turn import Turn
from madang.store.records import Records
from madang.tools.patch import apply_patch
from madang.tools.plugins import ToolPlugins, load_plugins
from madang.tools.search import tool_search

if TYPE_CHECKING:
    from madang.tools.mcp.servers import McpServers


class ToolRegistry:
    """Gives each run its tools, and reports the plugins and servers that failed."""

    def __init__(
        self, config: LiveConfig, clock: Clock, records: Records, mask: Mask, toolsets: Sequence[Toolset]
    ) -> None:
        self._config = config
        self._clock = clock
        self._records = records
        self._mask = mask
        self._toolsets = toolsets
        self._plugins = ToolPlugins()
        self._servers: McpServers | None = None

    async def tools(self, run: Run) -> Sequence[Tool]:
        own = [*[tool for toolset in self._toolsets for tool in await toolset.offered(run)], apply_patch, tool_search]
        if not self._plugins.tools:
            self._plugins = await asyncio.to_thread(load_plugins, [tool.name for tool in own])
        return [*self._plugins.tools, *own, *await self._mcp_tools(run)]

    async def _mcp_tools(self, run: Run) -> Sequence[Tool]:
        if not self._config.current.mcp.servers:
            return ()
        if not self._servers:
            from madang.tools.mcp.servers import McpServers

            self._servers = McpServers(self._config, self._records, self._clock, self._mask)
        return await self._servers.tools(run)

    async def close(self) -> None:
        if self._servers:
            await self._servers.close()

    async def explain(self, turn: Turn) -> None:
        if self._plugins.problems:
            turn.record("tools", brokenPlugins=self._plugins.problems)
        if self._servers and (problems := self._servers.problems(turn.run.agent.id)):
            turn.record("tools", brokenServers=problems)

    async def broken_plugins(self) -> list[str]:
        return list(self._plugins.problems.values())

    async def mcp_health(self) -> list[Json]:
        return await self._servers.health() if self._servers else []
