"""Which tools exist, known without a turn, so that a name which matches none of them can be reported."""

import asyncio
import re
from collections.abc import Iterable

from madang.config.openclaw.vocabulary import did_you_mean
from madang.config.snapshot import Config
from madang.core.tool_groups import GROUPS, PLUGINS
from madang.permissions.names import canonical, listed
from madang.store.records import Records
from madang.tools.mcp.shapes import STORED_TOOLS, prefix_of, specs_of
from madang.tools.plugins import load_plugins

OWN_TOOLS = (
    *("read", "ls", "write", "edit", "apply_patch", "exec", "process", "view_image"),
    *("web_search", "web_fetch", "browser", "message", "cron", "flow", "skill_search", "tool_search"),
    *("memory_search", "memory_get", "memory_note", "sessions_search", "session_status"),
    *("agents_list", "sessions_list", "sessions_history", "sessions_send", "sessions_spawn", "subagents"),
    "handoff_reply",
)


async def unmatched(config: Config, records: Records, patterns: Iterable[str]) -> dict[str, str]:
    """Each pattern that matches no tool, with a hint. One that may fit an MCP server yet unheard of is not judged."""
    groups = (*GROUPS, PLUGINS)
    left = [it for it in patterns if canonical(it) not in groups and not _matches_any(it, OWN_TOOLS)]
    if not left:
        return {}
    names = [*OWN_TOOLS, *(tool.name for tool in (await asyncio.to_thread(load_plugins, ())).tools)]
    unheard = set(config.mcp.servers)
    for key, stored in (await records.all(STORED_TOOLS)).items():
        if (server := key.partition(":")[2]) in config.mcp.servers:
            names += [spec.name for _, spec in specs_of(server, stored["tools"])]
            unheard.discard(server)
    return {
        pattern: did_you_mean(pattern, names)
        for pattern in left
        if not _matches_any(pattern, names) and not any(_may_fit(pattern, server) for server in unheard)
    }


def _matches_any(pattern: str, names: Iterable[str]) -> bool:
    return any(listed(name, [pattern]) for name in names)


def _may_fit(pattern: str, server: str) -> bool:
    (start, *wild) = re.split(r"[*?\[]", canonical(pattern))
    prefix = prefix_of(server).lower()
    return start.startswith(prefix) or (bool(wild) and prefix.startswith(start))
