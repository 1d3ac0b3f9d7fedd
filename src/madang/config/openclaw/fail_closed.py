"""Keys that restrict access. Where Madang cannot honour one, what it guards is closed and not left open."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from madang.config.keys import KeyPath, show_key, table_at
from madang.config.report import ConfigReport

# fmt: off
RESTRICTING = (
    "allow", "allowFrom", "allowlist", "approvers", "deny", "denyFrom", "dmPolicy", "execApprovals", "groupAllowFrom",
    "groupChannels", "groupPolicy", "modelPolicy", "readOnlyRoot", "requireMention", "roles", "sandbox", "security",
    "apparmorProfile", "capDrop", "safeBinProfiles", "seccompProfile", "sendPolicy", "sessionToolsVisibility",
    "toolsBySender", "ulimits", "users", "visibility", "workspaceAccess", "workspaceOnly",
)
# These grant something, or belong to a feature that does nothing at all while it is unsupported.
_INERT = {
    "allowBundled", "allowSymlinkTargets", "alsoAllow", "capabilities", "controlUi", "elevated", "nodes", "plugins",
    "presenceEvents", "reactionAllowlist", "remote", "tailscale", "trustedProxy", "tts", "userTokenReadOnly", "voice",
    "webhookSsrfPolicy",
}
# fmt: on
_ALLOWS = re.compile(r"allow(ed)?([A-Z].*)?|.*Allow(From|list)")
_DENIES = re.compile(r"(deny|denied|blocked|blocklist|denylist)([A-Z].*)?|.*(Denylist|Blocklist)")
_TIGHTENS = re.compile(r"(require|strict)[A-Z].*|.*Only")
_OPEN_WORDS = ("off", "open", "allow", "full", "all", "*")
_TOOL_LIMITS = ("profile", "mode", "ask", "network")
_TLS = ("gateway", "tls")
_EVERY_AGENT = ("agents", "entries", "*")
_BROAD_SECTIONS = ("agents", "channels", "gateway", "messages", "session")


@dataclass(frozen=True, slots=True)
class UnsupportedRestriction:
    """A restriction that Madang cannot honour, and what is closed because of it."""

    guards: tuple[KeyPath, ...]
    reason: str

    def covers(self, path: KeyPath, below: bool) -> bool:
        return any(
            (below or len(guard) <= len(path))
            and all(a == "*" or str(a).lower() == str(b).lower() for a, b in zip(guard, path, strict=False))
            for guard in self.guards
        )


def closure_for(path: KeyPath, value: Any, report: ConfigReport) -> UnsupportedRestriction | None:
    """What an unsupported key closes; None if ignoring it lets nobody do more."""
    if not _restricts(path, value, outermost=True):
        return None
    guards = tuple(dict.fromkeys(_guards(path, value)))
    shown = " and ".join(show_key(guard) for guard in guards if guard != path and "*" not in guard[2:3])
    what = "tools" if {"sandbox", "tools"} & {*path} and path[0] == "agents" else shown or "what it guards"
    problem = f"restricts access in a way that is not supported. Until it is removed, this stays closed: {what}."
    return UnsupportedRestriction((path, *guards), report.describe(path, problem))


def closure_for_unset(path: KeyPath, reason: str) -> UnsupportedRestriction | None:
    """A deny list with an unset variable in it would let through what it was meant to stop."""
    for depth, step in enumerate(path, 1):
        if _DENIES.fullmatch(str(step)):
            return UnsupportedRestriction(tuple(_guards(path[:depth], None)), reason)
    return None


def _restricts(path: KeyPath, value: Any, outermost: bool = False) -> bool:
    key = str(path[-1])
    if key in _INERT or value is None:
        return False
    if key == "sendPolicy":
        return any(_denied_channels(value))
    if key == "sandbox" and isinstance(value, dict) and "tools" not in path:
        return value.get("mode") not in (None, "off")
    if path == _TLS:
        return table_at(value).get("enabled") is True
    if key == "execApprovals":
        return bool(table_at(value).get("approvers"))
    if key == "enabled":
        return value is False and (outermost or path[-2] == "dm" or path[0] == "tools")
    if _ALLOWS.fullmatch(key):
        return not isinstance(value, bool) and value not in ("*", ["*"], "mentions")
    if _DENIES.fullmatch(key):
        return bool(value)
    if key in RESTRICTING or _TIGHTENS.fullmatch(key) or (key in _TOOL_LIMITS and _limits_tools(path)):
        return bool(value) and value not in (*_OPEN_WORDS, ["*"])
    if path[0] == "channels" and path[-2:-1] == ("actions",):
        return value is False
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return any(_restricts((*path, name), child) for name, child in children)


def _limits_tools(path: KeyPath) -> bool:
    return path[-2:-1] in (("tools",), ("exec",), ("docker",)) or "byProvider" in path


def _denied_channels(policy: Any) -> Iterator[KeyPath]:
    if table_at(policy).get("default") == "deny":
        yield ("channels",)
    rules = table_at(policy).get("rules")
    for rule in rules if isinstance(rules, list) else ():
        if table_at(rule).get("action") != "allow":
            channel = table_at(rule, "match").get("channel")
            yield ("channels", str(channel)) if channel else ("channels",)


def _guards(path: KeyPath, value: Any) -> Iterator[KeyPath]:
    """The section that holds the key, and the same section of each agent that inherits it."""
    if path[-1] == "sendPolicy":
        yield from _denied_channels(value)
        return
    if path == _TLS:  # the token would cross the network in the clear
        yield ("gateway", "auth")
        return
    agent: KeyPath = path[:3] if path[:2] == ("agents", "entries") else ()
    inner = path[3:] if agent else path[2:] if path[:2] == ("agents", "defaults") else path
    broad = len(inner) == 1 or (len(inner) == 2 and inner[0] in _BROAD_SECTIONS)
    section = inner if broad else inner[:-1]
    if section[:2] == ("channels", "defaults"):
        section = ("channels",)
    yield (*path[: len(path) - len(inner)], *section)
    if path[0] in ("agents", "tools"):
        yield (*(agent or _EVERY_AGENT), *section)
    if inner[0] == "sandbox":
        yield (*(agent or _EVERY_AGENT), "tools")
