"""The settings that bear on one run. Delegated work answers to every agent that it passed through."""

from collections.abc import Sequence
from typing import TypeVar

from madang.config.remembered import per_config
from madang.config.schema.base import ConfigSection
from madang.config.schema.tools import Exec, LoopDetection, Sandbox, ToolSettings
from madang.config.snapshot import Config
from madang.core.identity import Authority, SessionKey

S = TypeVar("S", bound=ConfigSection)


def agents_of(session: SessionKey, authority: Authority) -> list[str]:
    """The agent that runs, then those that delegated to it."""
    return list(dict.fromkeys((session.agent, *authority.via)))


@per_config
def scopes(config: Config, agent: str) -> Sequence[tuple[str, ToolSettings]]:
    """Each `tools` block that applies to the agent, with its key, the most general first."""
    found = [("tools", config.tools), ("agents.defaults.tools", config.agents.defaults.tools)]
    if agent in config.agent_ids:
        found.append((f"agents.entries.{agent}.tools", config.entry(agent).tools))
    return found


@per_config
def exec_settings(config: Config, agent: str) -> Exec:
    """The agent's keys over the root's. Allowlists add up."""
    blocks = [tools.exec for _, tools in scopes(config, agent)]
    # `mode` and `security` are two spellings of one choice, so the most specific block makes it.
    choice = next((block for block in reversed(blocks) if block.mode or block.security), blocks[0])
    allowlist = tuple(rule for block in blocks for rule in block.allowlist)
    merged = {"allowlist": allowlist, "mode": choice.mode, "security": choice.security}
    return overlaid(blocks).model_copy(update=merged)


def runs_anything(block: Exec) -> bool:
    return (block.mode or block.security) == "full" and block.ask != "always"


@per_config
def loop_settings(config: Config, agent: str) -> LoopDetection:
    return overlaid([tools.loop_detection for _, tools in scopes(config, agent)])


def sandbox_of(config: Config, session: SessionKey, authority: Authority) -> Sandbox | None:
    """The sandbox that the run's commands belong in, if any. Work from a sandboxing agent stays sandboxed."""
    found = []
    for agent in agents_of(session, authority):
        if agent in config.agent_ids:
            sandbox = config.settings(agent).sandbox
            is_main = session == SessionKey(agent, "main")
            if sandbox.mode == "all" or (sandbox.mode == "non-main" and not is_main):
                found.append(sandbox)
    if len(found) < 2:
        return found[0] if found else None
    access = min((sandbox.workspace_access for sandbox in found), key=("none", "ro", "rw").index)
    offline = {"network": "none"} if any(sandbox.docker.network == "none" for sandbox in found) else {}
    docker = found[0].docker.model_copy(update=offline)
    return found[0].model_copy(update={"workspace_access": access, "docker": docker})


def overlaid(blocks: Sequence[S]) -> S:
    """The first block, under each key that a later one sets."""
    changes = {name: getattr(block, name) for block in blocks[1:] for name in block.model_fields_set}
    return blocks[0].model_copy(update=changes) if changes else blocks[0]
