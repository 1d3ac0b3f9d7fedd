"""Tools from the `madang.tools` entry points. A broken plugin is reported and left out; the others still load."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from madang.core.errors import MadangError
from madang.core.tools import Tool
from madang.system import plugins
from madang.tools.search import deferred_beyond

log = logging.getLogger(__name__)
GROUP = "madang.tools"
_LISTED_TOKENS = 400
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # one name that a provider refuses would fail every request


@dataclass(slots=True)
class ToolPlugins:
    """The tools that entry points gave, and the plugins that failed."""

    tools: list[Tool] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # by plugin


def load_plugins(taken: Iterable[str]) -> ToolPlugins:
    """Imports every plugin, so call it off the event loop. None may replace a tool that is `taken` or built in."""
    points = plugins.registered(GROUP)
    names = set(taken)
    found = ToolPlugins()
    own = [name for name, point in points.items() if point.module.startswith("madang.")]
    others = []
    for name in dict.fromkeys((*own, *points)):
        try:
            tools = _checked(name, plugins.load(GROUP, name), names)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a plugin can raise anything
            reason = str(error) if isinstance(error, MadangError) else f"The plugin {name!r} failed: {error!r}."
            found.problems[name] = f"{reason} Its tools are left out. Fix or uninstall it, then restart."
            log.error("%s", found.problems[name])
            continue
        names |= {tool.name for tool in tools}
        if name in own:
            found.tools += tools
        else:
            others.append(tools)
    found.tools += deferred_beyond(_LISTED_TOKENS, others)
    return found


def _checked(plugin: str, exported: object, taken: set[str]) -> list[Tool]:
    tools: list[Any] = list(exported) if isinstance(exported, Iterable) else [exported]
    for tool in tools:
        if not isinstance(tool, Tool):
            raise MadangError(f"The plugin {plugin!r} must export tools made with @tool(), not {type(tool).__name__}.")
        if not _NAME.fullmatch(tool.name):
            raise MadangError(f"The plugin {plugin!r} names a tool {tool.name!r}; use up to 64 of A-Z, 0-9, _ and -.")
        if tool.name in taken:
            raise MadangError(f"The plugin {plugin!r} has a tool {tool.name}, and that name is taken.")
    return tools
