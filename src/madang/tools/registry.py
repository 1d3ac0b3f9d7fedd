"""The tools of a running gateway: those of the `madang.tools` entry points, then those of MCP servers."""

import logging
from collections.abc import Sequence

from madang.config.tool_inventory import inventory
from madang.core.runs import Run
from madang.core.tools import Tool, Toolset
from madang.core.turn import Turn
from madang.tools.mcp.servers import McpServers
from madang.tools.search import deferred_beyond

log = logging.getLogger(__name__)
_LISTED_TOKENS = 400  # for all plugins together; the rest are found by search


class ToolRegistry:
    """Gives each run its tools, and reports the plugins and servers that failed."""

    def __init__(self, toolsets: Sequence[Toolset], servers: McpServers) -> None:
        """`toolsets` has one object of each class that a built-in entry point names."""
        installed = inventory()
        objects = {type(toolset): toolset for toolset in toolsets}
        for each in installed.built_in:
            if not isinstance(each, Tool) and each not in objects:
                raise TypeError(f"{each.__name__} has an entry point, but no object in `Components._build_tools`.")
        self._sources = [each if isinstance(each, Tool) else objects[each] for each in installed.built_in]
        self._sources += deferred_beyond(_LISTED_TOKENS, installed.third_party)
        self.problems = installed.problems
        for problem in self.problems.values():
            log.error("%s", problem)
        self._servers = servers

    async def tools(self, run: Run) -> Sequence[Tool]:
        tools: list[Tool] = []
        for source in self._sources:
            tools += [source] if isinstance(source, Tool) else await source.offered(run)
        return [*tools, *await self._servers.tools(run)]

    async def close(self) -> None:
        await self._servers.close()

    async def explain(self, turn: Turn) -> None:
        if self.problems:
            turn.record("tools", brokenPlugins=self.problems)
        if problems := self._servers.problems(turn.run.agent.id):
            turn.record("tools", brokenServers=problems)
