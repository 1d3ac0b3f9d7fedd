"""The whole config file."""

from pydantic import Field

from madang.config.schema.agents import Agents
from madang.config.schema.automation import AutomationRootKeys
from madang.config.schema.backends import BackendRootKeys
from madang.config.schema.bindings import Binding
from madang.config.schema.channels import ChannelRootKeys
from madang.config.schema.diagnostics import Diagnostics
from madang.config.schema.environment import Environment, SecretSources
from madang.config.schema.gateway import GatewaySettings, Storage
from madang.config.schema.household import HouseholdRootKeys
from madang.config.schema.memory import MemoryRootKeys
from madang.config.schema.models import ModelRootKeys
from madang.config.schema.sessions import Commands, Messages, SessionSettings
from madang.config.schema.skills import SkillRootKeys
from madang.config.schema.spending import SpendingRootKeys
from madang.config.schema.tools import ToolRootKeys


class RootSettings(
    ModelRootKeys,
    BackendRootKeys,
    ChannelRootKeys,
    ToolRootKeys,
    SpendingRootKeys,
    MemoryRootKeys,
    SkillRootKeys,
    AutomationRootKeys,
    HouseholdRootKeys,
):
    """The top-level keys."""

    gateway: GatewaySettings = Field(default_factory=GatewaySettings)
    storage: Storage = Field(default_factory=Storage)
    diagnostics: Diagnostics = Field(default_factory=Diagnostics)
    agents: Agents = Field(default_factory=Agents)
    bindings: tuple[Binding, ...] = ()
    session: SessionSettings = Field(default_factory=SessionSettings)
    messages: Messages = Field(default_factory=Messages)
    commands: Commands = Field(default_factory=Commands)
    environment: Environment = Field(default_factory=Environment, alias="env")
    secret_sources: SecretSources = Field(default_factory=SecretSources, alias="secrets")
