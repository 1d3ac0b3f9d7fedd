"""What waits for the owner once a run has read outside text."""

from typing import Literal

from pydantic import Field

from madang.config.schema.base import ConfigSection

ToolKind = Literal["free", "read", "change", "irreversible"]


class GuardSettings(ConfigSection):
    """The `guard` block."""

    enabled: bool = True
    """False lets a run that has read outside text do all that its rights allow, with no question."""
    trusted: tuple[str, ...] = ()
    """Hosts, addresses, people and rooms that may always be sent data. `*` is a wildcard, as in `*@example.com`."""
    tools: dict[str, ToolKind] = Field(default_factory=dict)
    """What an MCP or plugin tool does, in place of what it declares. The first name, glob or group that fits counts."""
