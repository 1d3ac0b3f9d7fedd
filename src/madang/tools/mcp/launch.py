"""Everything that decides what an MCP server is, so that a change to anything else leaves it running."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from madang.config.schema.web_tools import McpServer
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
        cls, name: str, agent: str, settings: McpServer, cwd: Path, inherited: Mapping[str, str], own: Mapping[str, str]
    ) -> "McpLaunch":
        """`inherited` differs between a terminal and a service, and makes no other server."""
        facts = dumps([identity(settings), [str(cwd), dict(own)] if settings.command else None])
        fingerprint = hashlib.sha256(facts.encode()).hexdigest()
        return cls(name, agent, settings, cwd, {**inherited, **own, **settings.env}, fingerprint)

    @property
    def key(self) -> str:
        return f"mcp.servers.{self.name}"


def identity(settings: McpServer) -> str:
    return settings.model_dump_json(exclude={"tool_filter", "connection_timeout_ms"})
