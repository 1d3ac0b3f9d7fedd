"""Keys for personas that work together."""

from typing import Literal

from pydantic import Field

from madang.config.schema.base import ConfigSection
from madang.core.models import ThinkingLevel


class SubagentModel(ConfigSection):
    """The models that sub-agents use."""

    primary: str | None = None
    """The model, as `provider/model` or an alias."""
    fallbacks: tuple[str, ...] | None = None
    """Tried in order when it fails."""


class SubagentSettings(ConfigSection):
    """An agent's `subagents`."""

    model: str | SubagentModel | None = None
    """The sub-agents' model. When absent, the parent's."""
    thinking: ThinkingLevel | None = None
    """How hard sub-agents think."""
    max_concurrent: int = Field(8, ge=1)
    """The agent's sub-agents that work at once, at each depth. The others wait their turn."""
    max_children_per_agent: int = Field(5, ge=1)
    """The unfinished sub-agents that one session may have."""
    max_spawn_depth: int = Field(1, ge=1, le=10)
    """1: a sub-agent starts none of its own."""
    run_timeout_seconds: float = Field(0, ge=0, allow_inf_nan=False)
    """The longest a sub-agent's turn may work, summed across waits and restarts; 0 leaves it to `timeoutSeconds`."""
    allow_agents: tuple[str, ...] = ()
    """Other agents that may be spawned, or `*`."""
    require_agent_id: bool = False
    """`sessions_spawn` must name an agent."""


class TmuxRoomSettings(ConfigSection):
    """What runs in an agent's tmux session."""

    run: Literal["chat", "claude"] = "chat"
    """What the persona's tmux room runs: `madang chat`, or the interactive Claude Code."""
    args: tuple[str, ...] = ()
    """More arguments for Claude Code."""
    command: tuple[str, ...] = ()
    """Any other program with its arguments, in place of `run`."""
    prompt: str | None = Field(None, pattern=r"\S")
    """That program's prompt, in place of `tmux.prompt`."""

    @property
    def runs_another_program(self) -> bool:
        return bool(self.command) or self.run != "chat"


class AgentToAgent(ConfigSection):
    """Which agents may hand work to each other."""

    enabled: bool | None = None
    """False forbids every handoff, those of a harness too. True with no `allow` lets all agents message each other."""
    allow: tuple[str, ...] | None = None
    """Ids or globs. Agents that are both listed may message each other."""
    max_hops: int = Field(4, ge=1, le=20)
    """The handoffs that one request may lead to, one after another."""


class SessionVisibility(ConfigSection):
    """Whose sessions an agent may read."""

    visibility: Literal["self", "tree", "agent", "all"] = "agent"
    """Whose history may be read: the session's, its sub-agents' too, the agent's, or that of `agentToAgent.allow`."""


class SubagentLists(ConfigSection):
    """The tools that sub-agents are allowed or denied."""

    allow: tuple[str, ...] | None = None
    """Sub-agents get only these tools."""
    deny: tuple[str, ...] = ()
    """Sub-agents never get these."""


class SubagentTools(ConfigSection):
    """The `tools.subagents` block."""

    tools: SubagentLists = Field(default_factory=SubagentLists)
    """Further limits for sub-agents."""


class TmuxSettings(ConfigSection):
    """The `tmux` block."""

    socket: str | None = None
    """The path of the tmux server's socket. When absent, tmux chooses."""
    prompt: str = Field("❯", pattern=r"\S")
    """What stands before the cursor when a program waits for input."""
    busy: tuple[str, ...] = ("esc to interrupt",)
    """Words next to the prompt that mean the program is still at work."""
    timeout_seconds: float = Field(60, gt=0, allow_inf_nan=False)
    """How long `madang tmux send` waits for the prompt."""
