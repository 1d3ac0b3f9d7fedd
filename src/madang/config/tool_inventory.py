"""Which tools are installed, with the groups, aliases and effects that they declare. It needs no gateway."""

import re
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Any

from madang.config.openclaw.tools import OPENCLAW_TOOLS
from madang.core.errors import MadangError
from madang.core.tools import Effect, Tool, Toolset
from madang.system import plugins

_BUILT_IN = "group:openclaw"
_MCP = "group:mcp"
_PLUGINS = "group:plugins"  # whatever is not built in, MCP tools included
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # one name that a provider refuses would fail every request


class ToolInventory:
    """The tools of the `madang.tools` entry points."""

    def __init__(self) -> None:
        self.built_in: list[Tool | type[Toolset]] = []  # as exported
        self.third_party: list[list[Tool]] = []  # by plugin
        self.tools: dict[str, Tool] = {}  # by each name and alias, in lower case
        self.groups = {_BUILT_IN, _MCP, _PLUGINS, *(f"group:{group}" for group in OPENCLAW_TOOLS.values())}
        self._own_tools: set[str] = set()
        self._own_groups = set(self.groups)
        self.matches = lru_cache(maxsize=8192)(self._matches)
        self.problems = plugins.load_all("madang.tools", self._add)

    def _add(self, exported: list[Any], built_in: bool) -> None:
        tools = []
        for each in exported:
            if isinstance(each, Tool):
                tools.append(each)
            elif built_in:
                tools += each.declared()
            else:
                raise MadangError(f"It must export tools made with @tool(), not {type(each).__name__}.")
        self.tools |= self._by_name(tools)
        groups = {f"group:{tool.group}" for tool in tools if tool.group}
        self.groups |= groups
        if built_in:
            self.built_in += exported
            self._own_tools |= {tool.name for tool in tools}
            self._own_groups |= groups
        else:
            self.third_party.append(tools)

    def _by_name(self, tools: list[Tool]) -> dict[str, Tool]:
        """Rights follow names, so a tool that took another's name, in any spelling, would get its rights."""
        found = {}
        for tool in tools:
            for name in (tool.name, *tool.aliases):
                if not _NAME.fullmatch(name):
                    raise MadangError(f"It names a tool {name!r}; use up to 64 of A-Z, 0-9, _ and -.")
                if name.lower() in self.tools or name.lower() in found:
                    raise MadangError(f"It has a tool {name}, and that name is taken.")
                if "__" in name and name != tool.name:
                    raise MadangError(f"It has an alias {name}, and names with __ are for MCP tools.")
                found[name.lower()] = tool
        return found

    def canonical(self, name: str) -> str:
        name = name.strip().lower()
        return self.tools[name].name.lower() if name in self.tools else name

    def effects(self, name: str) -> frozenset[Effect] | None:
        """None for a tool that declares none or is not installed, such as an MCP server's or a backend's."""
        tool = self.tools.get(name.lower())
        return tool.effects if tool else None

    def declares(self, name: str, effect: Effect) -> bool:
        return effect in (self.effects(name) or ())

    def own_tools(self, effect: Effect) -> list[str]:
        """The built-in tools that have the effect."""
        return [name for name in self.tools if name in self._own_tools and self.declares(name, effect)]

    def _matches(self, name: str, pattern: str, granting: bool = False) -> bool:
        """Whether a name, wildcard or group stands for the tool. When `granting`, our groups hold only our tools."""
        name = self.canonical(name)
        pattern = self.canonical(pattern)
        if not pattern.startswith("group:"):
            return fnmatchcase(name, pattern)
        tool = self.tools.get(name)
        declared = bool(tool and tool.group and pattern == f"group:{tool.group}")
        if name in self._own_tools:
            return declared or pattern == _BUILT_IN
        if pattern == _PLUGINS or (pattern == _MCP and "__" in name):
            return True
        if granting and pattern in self._own_groups:
            return False
        return declared or pattern in _openclaw_groups(name)


def _openclaw_groups(name: str) -> tuple[str, ...]:
    for pattern, group in OPENCLAW_TOOLS.items():
        if fnmatchcase(name, pattern) and "__" not in name:  # an MCP server called `memory` does not join group:memory
            return f"group:{group}", _BUILT_IN
    return ()


@cache
def inventory() -> ToolInventory:
    """The first call imports every tool's module, which is slow: a quick command should not need it."""
    return ToolInventory()
