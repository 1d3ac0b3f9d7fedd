"""Who the agents are, which is the default, and whether everything that names one names a real one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from madang.config.keys import KeyPath, normal_id, table_at
from madang.config.remembered import per_config
from madang.config.snapshot import Config
from madang.config.vocabulary import suggestion
from madang.core.identity import Agent


def settle_roster(config: Config) -> None:
    loaded = config.loaded
    loaded.default_agent = _default_agent(config)
    by_workspace: dict[Path, str] = {}
    for agent_id, settings in loaded.settings.items():
        workspace = _workspace(config, agent_id)
        cwd = config.path(settings.cwd) if settings.cwd else workspace
        loaded.agents[agent_id] = Agent(agent_id, settings.identity.name or settings.name or agent_id, workspace, cwd)
        if (other := by_workspace.setdefault(workspace, agent_id)) != agent_id:
            problem = f'is also the workspace of "{other}", so the two share persona and memory. Use cwd for a project.'
            loaded.report.warn(("agents", "entries", agent_id, "workspace"), problem)
    _check_folders(config)
    _check_bindings(config)


@per_config
def dotenv_folders(config: Config, agent_id: str) -> tuple[Path, Path]:
    """Where an agent's own `.env` may be: its workspace, and its private folder, which wins."""
    private = config.settings(agent_id).agent_dir
    return (
        config.agent(agent_id).workspace,
        config.path(private) if private else config.home.path / "agents" / agent_id / "agent",
    )


def _default_agent(config: Config) -> str | None:
    report, ids = config.loaded.report, config.agent_ids
    marked = [agent_id for agent_id, entry in config.agents.entries.items() if entry.default]
    explicit = config.agents.ownership == "explicit"
    system = config.agents.defaults.system_agent.agent_id
    if len(marked) > 1:
        report.error(("agents", "entries", marked[1], "default"), f'is also set on "{marked[0]}". Keep one.')
    elif marked and explicit:
        report.error(("agents", "ownership"), f'is "explicit", but "{marked[0]}" is marked default. Keep one.')
    elif len(ids) > 1 and not marked and not explicit:
        fix = 'Mark one with default: true, or set agents.ownership to "explicit" and bind every account.'
        report.error(("agents",), f"has several agents and does not say who answers by default. {fix}")
    if system and normal_id(system) not in ids:
        report.error(("agents", "defaults", "systemAgent", "agentId"), _no_agent(system, config))
    if marked or len(ids) == 1:
        return (marked or ids)[0]
    return normal_id(system) or None


def _workspace(config: Config, agent_id: str) -> Path:
    entry, shared = config.agents.entries.get(agent_id), config.agents.defaults.workspace
    if entry and entry.workspace:
        return config.path(entry.workspace)
    if not entry or entry.default or len(config.agents.entries) == 1:
        return config.path(shared or "workspace")
    return config.path(shared) / agent_id if shared else config.path(f"workspace-{agent_id}")


def _check_folders(config: Config) -> None:
    # Left as text, the variable would become a new, empty workspace with no persona in it.
    for path in config.loaded.unavailable:
        if path[0] == "agents" and len(path) <= 4 and path[-1] in ("workspace", "cwd"):
            config.loaded.report.errors.append(config.loaded.unavailable[path])


def _check_bindings(config: Config) -> None:
    report = config.loaded.report
    for index, binding in enumerate(config.bindings):
        path = ("bindings", index, "agentId")
        if normal_id(binding.agent_id) in config.agent_ids:
            continue
        if normal_id(binding.agent_id) == "main" and config.default_agent_id:
            report.warn(path, f'is "main", which is read as the default agent, "{config.default_agent_id}".')
        else:
            report.error(path, _no_agent(binding.agent_id, config))
    for at, name in _topic_agents(table_at(config.data, "channels", "telegram"), ("channels", "telegram")):
        if normal_id(name) not in config.agent_ids:
            report.warn(at, f"{_no_agent(name, config)} Nobody answers in that topic.")


def _topic_agents(table: dict[str, Any], path: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _topic_agents(value, (*path, key))
        elif key == "agentId" and path[-2] == "topics" and value:
            yield (*path, key), str(value)


def _no_agent(name: str, config: Config) -> str:
    return f'is "{name}", and there is no such agent.{suggestion(name, config.agent_ids)}'
