"""Whom an agent may message or spawn, and whose history it may read."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from madang.config.schema.household import AgentToAgent
from madang.config.snapshot import Config
from madang.permissions.settings import overlaid, scopes
from madang.personas.documents import Harness


def agent_to_agent(config: Config, agent: str) -> AgentToAgent:
    return overlaid([tools.agent_to_agent for _, tools in scopes(config, agent)])


def visibility(config: Config, agent: str) -> str:
    return overlaid([tools.sessions for _, tools in scopes(config, agent)]).visibility


def paired(config: Config, one: str, other: str) -> bool:
    """Whether `tools.agentToAgent` joins the two, as each of them has it."""

    def joins(rule: AgentToAgent) -> bool:
        if rule.enabled is False or not rule.allow:
            return bool(rule.enabled) and rule.allow is None
        return _among(one, rule.allow) and _among(other, rule.allow)

    return joins(agent_to_agent(config, one)) and joins(agent_to_agent(config, other))


def may_message(config: Config, sender: str, harness: Harness) -> list[str]:
    def listed(other: str) -> bool:
        enabled = all(agent_to_agent(config, each).enabled is not False for each in (sender, other))
        return enabled and other in harness.handoffs

    return [other for other in config.agent_ids if other != sender and (listed(other) or paired(config, sender, other))]


def may_spawn(config: Config, parent: str) -> list[str]:
    allowed = config.settings(parent).subagents.allow_agents
    return [other for other in config.agent_ids if other == parent or _among(other, allowed)]


def _among(agent: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(agent, pattern.strip().lower()) for pattern in patterns)
