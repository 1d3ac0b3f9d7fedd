"""Matching tool names against lists, and the lists that Madang brings."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from madang.core.tool_groups import ALIASES, BUILT_IN, GROUPS, PLUGINS
from madang.core.tool_groups import TOOL_SEARCH as TOOL_SEARCH

PROFILES = {
    "minimal": ("session_status",),
    "messaging": ("message", "group:sessions", "group:agents"),
    "coding": (
        *("group:fs", "group:runtime", "group:web", "group:sessions", "group:agents"),
        *("group:memory", "group:media", "group:skills", "cron"),
    ),
}

# These lists name what is given, so a tool that is installed later reaches no stranger by accident.
# `read` and `view_image` reach only the skill folders and the conversation's own files until `read` is granted.
OUTSIDE_TOOLS = ("session_status", "read", "group:skills")
GUEST_TOOLS = (
    *OUTSIDE_TOOLS,
    *("view_image", "group:web", "group:memory", "sessions_search"),
    *("agents_list", "sessions_send", "sessions_spawn", "sessions_yield", "subagents"),
)


def canonical(name: str) -> str:
    name = name.strip().lower()
    return ALIASES.get(name, name)


def listed(name: str, patterns: Iterable[str]) -> bool:
    return any(_matches(name, pattern) for pattern in patterns)


def allowed_by(name: str, patterns: tuple[str, ...]) -> bool:
    """As `listed`, except that whoever may `write` may also `apply_patch`."""
    return listed(name, patterns) or (canonical(name) == "apply_patch" and listed("write", patterns))


@lru_cache(maxsize=8192)
def _matches(name: str, pattern: str) -> bool:
    name = canonical(name)
    pattern = canonical(pattern)
    if pattern == PLUGINS:
        return not _matches(name, "group:openclaw")
    if pattern in BUILT_IN and "__" in name:
        return False  # an MCP server that is called `memory` does not join group:memory
    return listed(name, GROUPS[pattern]) if pattern in GROUPS else fnmatchcase(name, pattern)
