"""The events that a hook can ask for, and the folders that hooks are kept in."""

from collections.abc import Sequence
from pathlib import Path

from madang.config.remembered import per_config
from madang.config.snapshot import Config
from madang.system.spellings import spellings

BEFORE_PROMPT = "before-prompt"
BEFORE_TOOL = "before-tool"
EVENTS = (
    *(BEFORE_PROMPT, BEFORE_TOOL, "agent:bootstrap", "command:new", "command:reset", "command:stop"),
    *("session:auto-reset", "session:compact:before", "session:compact:after", "session:patch"),
    *("gateway:startup", "gateway:shutdown", "gateway:pre-restart"),
    *("message:received", "message:transcribed", "message:preprocessed", "message:sent"),
)
FAMILIES = ("agent", "command", "session", "gateway", "message")


@per_config
def hook_places(config: Config, agent: str | None) -> Sequence[tuple[Path, bool]]:
    """Where hooks may be, each with whether it is in a workspace. With no agent, every workspace's is among them."""
    shared = [config.home.path / "hooks", *map(config.path, config.hooks.internal.load.extra_dirs)]
    agents = [name for name in config.agent_ids if agent in (None, name)]
    return [(path, False) for path in shared] + [(config.agent(name).workspace / "hooks", True) for name in agents]


def hook_folders(config: Config, agent: str | None) -> list[tuple[Path, bool]]:
    """The places that exist, in each spelling."""
    return [(path, in_workspace) for place, in_workspace in hook_places(config, agent) for path in spellings(place)]
