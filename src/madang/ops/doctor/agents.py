"""Whether each agent has a folder of its own, and is given all that is in it, skills too."""

from collections.abc import Iterator
from pathlib import Path

from madang.agent.prompt import workspace_sections
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.findings import Finding, Severity
from madang.skills.report import check_skills

_NAMED = 5
# A skill that the config switches off or leaves off an agent's list is hidden on purpose.
_HIDDEN: dict[str, tuple[Severity, str]] = {
    "broken": ("warning", "cannot be loaded"),
    "unreachable": ("warning", "can be used by neither the model nor a command"),
    "gated": ("warning", "lack something that they need"),
    "shadowed": ("info", "give way to another of the same name"),
    "command-only": ("info", "work only as commands"),
    "on-demand": ("info", "are described only with the messages that they fit"),
}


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
            message = f"{id} cannot answer, as its files cannot be read."
            yield Finding("workspace.unreadable", "error", message, str(error))
            continue
        for section in (each for each in sections if each.cut):
            key = "bootstrapMaxChars"
            if len(section.text) < (limit := settings.bootstrap_max_chars):
                key = "bootstrapTotalMaxChars"
                limit = settings.bootstrap_total_max_chars
            message = f"{section.cut:,} characters of {section.source} are cut from the prompt of {id}."
            fix = f"Shorten it, move detail to memory/, or raise {key} ({limit:,}) in agents.defaults or on the agent."
            yield Finding("bootstrap.cut", "warning", message, fix)


def check_hidden_skills(config: Config) -> Iterator[Finding]:
    for agent in config.agent_ids:
        report = check_skills(config, agent)
        look = f"`madang skills check --agent {agent}` tells about each."
        for problem in report["problems"]:
            yield Finding("skills.problem", "warning", problem, look)
        for status, (severity, what) in _HIDDEN.items():
            if rows := [row for row in report["skills"] if row["status"] == status and row["source"] != "bundled"]:
                names = ", ".join(row["name"] for row in rows[:_NAMED]) + ", ..." * (len(rows) > _NAMED)
                message = f"{len(rows)} skill(s) of {agent} are hidden, as they {what}: {names}."
                first = f"{rows[0]['name']}: {' '.join(rows[0]['reasons'])}"
                yield Finding("skills.hidden", severity, message, f"{first} {look}")
