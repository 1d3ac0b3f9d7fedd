"""Keys for the roster. An entry has the same keys as `agents.defaults`, and overrides them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from madang.config.schema.automation import AutomationAgentKeys
from madang.config.schema.backends import BackendAgentKeys
from madang.config.schema.base import ConfigSection
from madang.config.schema.channels import ChannelAgentKeys
from madang.config.schema.household import HouseholdAgentKeys
from madang.config.schema.memory import MemoryAgentKeys
from madang.config.schema.models import ModelAgentKeys
from madang.config.schema.skills import SkillAgentKeys
from madang.config.schema.spending import SpendingKeys
from madang.config.schema.tools import ToolAgentKeys
from madang.config.zones import zone_name


class Identity(ConfigSection):
    """An agent's `identity`."""

    name: str | None = None
    """What the agent is called. It comes before the entry's `name`."""
    theme: str | None = None
    """A few words that follow the name in the system prompt."""
    emoji: str | None = None
    """Stands for the agent in the dashboard."""


class SystemAgent(ConfigSection):
    """Which agent takes work that names none."""

    agent_id: str | None = None
    """With explicit ownership, the agent for whatever no binding claims. Read from `agents.defaults`."""


class AgentSettings(
    ModelAgentKeys,
    BackendAgentKeys,
    ChannelAgentKeys,
    ToolAgentKeys,
    SpendingKeys,
    MemoryAgentKeys,
    SkillAgentKeys,
    AutomationAgentKeys,
    HouseholdAgentKeys,
):
    """One agent's keys, or the defaults for all."""

    default: bool = False
    """Marks the one agent that answers when no binding matches."""
    system_agent: SystemAgent = Field(default_factory=SystemAgent)
    name: str | None = None
    """The name that people see."""
    workspace: str | None = None
    """The folder of the agent's persona and memory files."""
    cwd: str | None = None
    """The tools' working directory. When absent, the workspace."""
    identity: Identity = Field(default_factory=Identity)
    bootstrap_max_chars: int = Field(20_000, ge=1)
    """The most of one workspace file that goes into the prompt."""
    bootstrap_total_max_chars: int = Field(60_000, ge=1)
    """The most of all workspace files together."""
    skip_bootstrap: bool = False
    """Create no starter files in the workspace."""
    timeout_seconds: float = Field(48 * 3600, ge=0)
    """The longest a run may take; 0 for no limit."""
    max_concurrent: int = Field(64, ge=1)
    """Sessions that may run at once."""
    user_timezone: Annotated[str, AfterValidator(zone_name)] | None = None
    """A zone such as `Asia/Seoul`. When absent, the host's."""


class Agents(ConfigSection):
    """The `agents` block."""

    ownership: Literal["explicit"] | None = None
    """`explicit`: no agent is the default, so every account needs a binding."""
    defaults: AgentSettings = Field(default_factory=AgentSettings)
    entries: dict[str, AgentSettings] = Field(default_factory=dict)
