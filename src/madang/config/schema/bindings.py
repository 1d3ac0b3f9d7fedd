"""Keys that choose the agent for a message."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from madang.config.schema.backends import AcpMode
from madang.config.schema.base import ConfigSection
from madang.core.identity import ChatKind

DmScope = Literal["main", "per-peer", "per-channel-peer", "per-account-channel-peer"]
GroupScope = Literal["per-group", "main"]
Id = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class PeerMatch(ConfigSection):
    """The person or room that a binding matches."""

    kind: ChatKind
    """`group` and `channel` match each other."""
    id: Id
    """The person's or room's id, or `*` for all of that kind."""


class Match(ConfigSection):
    """The messages that a binding matches."""

    channel: Id
    """The chat service, such as `slack`."""
    account_id: str | None = None
    """An account, or `*` for all. When absent, the account named `default`."""
    peer: PeerMatch | None = None
    guild_id: Id | None = None
    """A Discord server."""
    roles: tuple[Id, ...] = ()
    """Role ids, of which the sender needs one."""
    team_id: Id | None = None
    """A Slack workspace."""


class Scopes(ConfigSection):
    """How chats are divided into sessions."""

    dm_scope: DmScope | None = None
    """Which direct messages share a session. When absent: `main` for owners, `per-channel-peer` for others."""
    group_scope: GroupScope | None = None
    """`main` puts rooms in the main session. When absent, each room has its own."""


class AcpBinding(ConfigSection):
    """A binding's options for an ACP agent."""

    cwd: str | None = None
    """The ACP agent's working directory in these conversations."""
    mode: AcpMode | None = None
    """In place of the agent's `runtime.acp.mode`."""


class Binding(ConfigSection):
    """One entry of `bindings`."""

    type: Literal["route", "acp"] = "route"
    """`acp` routes in the same way, and runs the turn on the agent's ACP runtime."""
    agent_id: Id
    """The agent that answers."""
    match: Match
    session: Scopes = Field(default_factory=Scopes)
    acp: AcpBinding = Field(default_factory=AcpBinding)
    comment: str | None = None
    """A note for the reader."""
