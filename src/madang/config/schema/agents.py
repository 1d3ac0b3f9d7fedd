"""Keys for the roster. An entry has the same keys as `agents.defaults`, and overrides them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from madang.config.schema.automation import Heartbeat
from madang.config.schema.backends import CliBackend, RuntimeSettings
from madang.config.schema.base import ConfigSection
from madang.config.schema.channels import GroupChat
from madang.config.schema.household import SubagentSettings, TmuxRoomSettings
from madang.config.schema.memory import AgentMemory, Compaction, ContextPruning, StartupContext
from madang.config.schema.models import MediaModels, ModelChoice, ModelOptions, ModelParams, ModelPolicy, NameOrChoice
from madang.config.schema.skills import SkillLimits
from madang.config.schema.speech import Tts
from madang.config.schema.spending import Budget
from madang.config.schema.tools import ElevatedLevel, Sandbox, ToolSettings
from madang.config.zones import zone_name
from madang.core.models import ThinkingLevel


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


class AgentSettings(ConfigSection):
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
    model: NameOrChoice = Field(default_factory=ModelChoice)
    """`provider/model`, an alias, or `{primary, fallbacks}`."""
    models: dict[str, ModelOptions] = Field(default_factory=dict)
    media_models: MediaModels = Field(default_factory=MediaModels)
    model_policy: ModelPolicy = Field(default_factory=ModelPolicy)
    params: ModelParams = Field(default_factory=ModelParams)
    agent_dir: str | None = None
    """A folder outside the workspace whose `.env` holds keys for this agent alone."""
    thinking_default: ThinkingLevel = "off"
    """How hard the model thinks, until `/think` changes it."""
    cli_backends: dict[str, CliBackend] = Field(default_factory=dict)
    """Command-line programs that serve the models `<name>/<model>`."""
    runtime: RuntimeSettings = Field(default_factory=RuntimeSettings)
    tools: ToolSettings = Field(default_factory=ToolSettings)
    sandbox: Sandbox = Field(default_factory=Sandbox)
    elevated_default: ElevatedLevel = "off"
    """The `/elevated` level of a session that has not set one."""
    skills: tuple[str, ...] | None = None
    """The skills that the agent may use, by name or `*` glob. When absent, all. It replaces the default list."""
    skills_limits: SkillLimits = Field(default_factory=SkillLimits)
    """Overrides `skills.limits`."""
    memory: AgentMemory = Field(default_factory=AgentMemory)
    """Overrides the root's `memory`, key by key."""
    startup_context: StartupContext = Field(default_factory=StartupContext)
    compaction: Compaction = Field(default_factory=Compaction)
    context_pruning: ContextPruning = Field(default_factory=ContextPruning)
    definition: str | None = None
    """A Markdown file that says what the agent is. A relative path is tried in the workspace, `cwd` and the home."""
    harness: str | None = None
    """A Markdown file that says how it behaves as a channel: tone, boundaries, handoffs and schedules."""
    subagents: SubagentSettings = Field(default_factory=SubagentSettings)
    room: TmuxRoomSettings = Field(default_factory=TmuxRoomSettings)
    group_chat: GroupChat = Field(default_factory=GroupChat)
    tts: Tts = Field(default_factory=Tts)
    heartbeat: Heartbeat = Field(default_factory=Heartbeat)
    budget: Budget = Field(default_factory=Budget)
    """Hard spending caps, checked before every model call."""


class Agents(ConfigSection):
    """The `agents` block."""

    ownership: Literal["explicit"] | None = None
    """`explicit`: no agent is the default, so every account needs a binding."""
    defaults: AgentSettings = Field(default_factory=AgentSettings)
    entries: dict[str, AgentSettings] = Field(default_factory=dict)
