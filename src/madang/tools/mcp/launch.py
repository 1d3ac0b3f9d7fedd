"""Everything that decides what an MCP server is, so that a change to anything else leaves it running."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from madang.config.schema.web_tools import McpServer
from madang.config.snapshot import Config
from madang.core.codec import dumps
from madang.core.tools import ToolError


class SessionGoneError(ToolError):
    """The server no longer knows our session, so it ran nothing."""


@dataclass(frozen=True, slots=True)
class McpLaunch:
    """How one MCP server is started for one agent."""

    name: str
    agent: str
    settings: McpServer = field(repr=False)
    cwd: Path
    env: Mapping[str, str] = field(repr=False)
    fingerprint: str

    @classmethod
    def of(
        cls,
        name: str,
        agent: str,
        settings: McpServer,
        *,
        cwd: Path,
        inherited: Mapping[str, str],
        own: Mapping[str, str],
        signed_in_at: float | None,
    ) -> "McpLaunch":
        """`inherited` differs between a terminal and a service, and makes no other server. A new sign-in does."""
        facts = dumps([identity(settings), [str(cwd), dict(own)] if settings.command else signed_in_at])
        fingerprint = hashlib.sha256(facts.encode()).hexdigest()
        return cls(name, agent, settings, cwd, {**inherited, **own, **settings.env}, fingerprint)

    @property
    def key(self) -> str:
        return f"mcp.servers.{self.name}"


def identity(settings: McpServer) -> str:
    unused = () if settings.auth else ("auth", "oauth")
    return settings.model_dump_json(exclude={"tool_filter", "connection_timeout_ms", *unused})


def why_unusable(config: Config, name: str) -> str | None:
    if name not in config.mcp.servers or not config.mcp.servers[name].enabled:
        return f"The MCP server {name} was removed from mcp.servers or turned off."
    if config.mcp.servers[name].oauth.identity != "shared":
        return (
            f"Madang has no sign-in for each sender, which mcp.servers.{name}.oauth.identity asks for. "
            "Remove that key to share one account among all who may use the server."
        )
    return config.closed(("mcp", "servers", name)) or config.unavailable(("mcp", "servers", name))
