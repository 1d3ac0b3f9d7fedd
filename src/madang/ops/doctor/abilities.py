"""Skills that a model is not told of, and switches whose extra is not installed."""

from collections.abc import Iterator

from madang.app import telemetry
from madang.config.snapshot import Config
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


def check_extras(config: Config) -> Iterator[Finding]:
    for extra in telemetry.wanted(config):
        if problem := telemetry.lack(extra):
            yield Finding("extra.missing", "error", f"`diagnostics` switches on {extra}, which cannot start.", problem)
