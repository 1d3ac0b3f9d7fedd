"""The whole config file."""

from pydantic import Field

from madang.config.sections.agents import Agents
from madang.config.sections.automation import AutomationRootKeys
from madang.config.sections.backends import BackendRootKeys
from madang.config.sections.bindings import Binding
from madang.config.sections.channels import ChannelRootKeys
from madang.config.sections.diagnostics import Diagnostics
from madang.config.sections.environment import Environment, SecretSources
from madang.config.sections.gateway import GatewaySettings, Storage
from madang.config.sections.household import HouseholdRootKeys
from madang.config.sections.memory import MemoryRootKeys
from madang.config.sections.models import ModelRootKeys
from madang.config.sections.sessions import Commands, Messages, SessionSettings
from madang.config.sections.skills import SkillRootKeys
from madang.config.sections.spending import SpendingRootKeys
from madang.config.sections.tools import ToolRootKeys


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
