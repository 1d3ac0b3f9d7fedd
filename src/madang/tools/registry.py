"""The tools of a running gateway: those of the `madang.tools` entry points, then those of MCP servers."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from madang.config.tool_inventory import inventory
from madang.core.runs import Run
from madang.core.tools import Tool, Toolset
from madang.core.turn import Turn
from madang.models.schemas import ToolSchemaError, repaired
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
        self.problems = dict(installed.problems)
        self._sources += deferred_beyond(_LISTED_TOKENS, [list(self._repaired(each)) for each in installed.third_party])
        for problem in self.problems.values():
            log.error("%s", problem)
        self._servers = servers

    def _repaired(self, tools: Sequence[Tool]) -> Iterator[Tool]:
        """A plugin may write its schemas by hand."""
        for tool in tools:
            try:
                yield replace(tool, spec=replace(tool.spec, parameters=repaired(tool.spec.parameters)))
            except ToolSchemaError as error:
                self.problems[tool.name] = f"The tool {tool.name} is left out. {error}"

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
