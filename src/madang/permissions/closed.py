"""A restriction that Madang cannot honour closes the tools that it was meant to guard."""

from collections.abc import Iterator

from madang.config.schema.tools import ToolSettings
from madang.config.snapshot import Config
from madang.core.identity import ToolLimit

_EVERY_TOOL = ("*",)
_GUARDED = {
    "exec": ("group:runtime",),
    "fs": ("group:fs",),
    "web.fetch": ("web_fetch",),
    "web.search": ("web_search",),
    "message": ("message",),
    "media": ("group:media",),
    "sessions": ("group:sessions",),
    "agentToAgent": ("group:sessions",),
    "subagents": ("sessions_spawn", "subagents"),
}
# These bind only some runs, so whoever applies one asks `closed_part` about it.
_FOR_SOME_RUNS = ("byProvider", "toolsBySender", "outside", "sandbox", "elevated")


def closed_part(config: Config, agent: str, *steps: str) -> str | None:
    """Why that part of the agent's `tools`, its own or inherited, is closed."""
    return config.closed(("agents", "entries", agent, "tools", *steps))


def closed_limits(config: Config, agent: str) -> Iterator[ToolLimit]:
    """What is closed for every run of the agent."""
    if not config.loaded.closures:
        return
    if reason := config.closed(("agents", "entries", agent, "tools"), below=False):
        yield ToolLimit(reason, deny=_EVERY_TOOL)
        return
    known = {*_FOR_SOME_RUNS, *(section.partition(".")[0] for section in _GUARDED)}
    others = {field.alias or name for name, field in ToolSettings.model_fields.items()} - known
    for section, tools in (*_GUARDED.items(), *((other, _EVERY_TOOL) for other in sorted(others))):
        if reason := closed_part(config, agent, *section.split(".")):
            yield ToolLimit(reason, deny=tools)
    if reason := config.closed("browser"):
        yield ToolLimit(reason, deny=("browser",))
    if reason := config.closed("mcp.servers", below=False):
        yield ToolLimit(reason, deny=("group:mcp",))
    for closure in config.loaded.closures:
        match closure.guards[0]:
            case ("mcp", "servers", server, *_):
                yield ToolLimit(closure.reason, deny=(f"{server}__*",))
