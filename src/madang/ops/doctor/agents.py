"""Whether each agent has a folder of its own, and is given all that is in it."""

from collections.abc import Iterator
from pathlib import Path

from madang.agent.prompt import workspace_sections
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.findings import Finding


def check_shared_workspaces(config: Config) -> Iterator[Finding]:
    users: dict[Path, list[str]] = {}
    for agent in config.agent_ids:
        users.setdefault(config.agent(agent).workspace.resolve(), []).append(agent)
    for folder, agents in users.items():
        if len(agents) > 1:
            message = f"{' and '.join(agents)} share the workspace {folder}, and so one persona and one memory."
            fix = f"Give agents.entries.{agents[-1]}.workspace a folder of its own. To share a project, set `cwd`."
            yield Finding("workspace.shared", "warning", message, fix)


def check_prompt_files(config: Config) -> Iterator[Finding]:
    for id in config.agent_ids:
        agent = config.agent(id)
        settings = config.settings(id)
        if not agent.workspace.exists():
            if config.entry(id).workspace or settings.workspace:
                message = f"The workspace of {id}, {agent.workspace}, does not exist."
                fix = "Correct `workspace`, or start the gateway, which makes it with a new persona."
                yield Finding("workspace.missing", "warning", message, fix)
            continue
        try:
            sections = workspace_sections(agent, settings, "full", private=True)
        except MadangError as error:
            yield Finding(
                "workspace.unreadable", "error", f"{id} cannot answer, as its files cannot be read.", str(error)
            )
            continue
        for section in (each for each in sections if each.cut):
            by_total = len(section.text) < settings.bootstrap_max_chars
            key, limit = (
                ("bootstrapTotalMaxChars", settings.bootstrap_total_max_chars)
                if by_total
                else ("bootstrapMaxChars", settings.bootstrap_max_chars)
            )
            message = f"{section.cut:,} characters of {section.source} are cut from the prompt of {id}."
            fix = f"Shorten it, move detail to memory/, or raise {key} ({limit:,}) in agents.defaults or on the agent."
            yield Finding("bootstrap.cut", "warning", message, fix)
