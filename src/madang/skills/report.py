"""Why each skill is or is not offered, and what it costs. For `madang skills`, doctor and the dashboard."""

from contextlib import suppress

from madang.config.openclaw.vocabulary import did_you_mean
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.identity import Authority, SessionKey
from madang.core.tokens import text_size
from madang.permissions.policy import rights_of
from madang.skills.catalogue import entry
from madang.skills.prompt import shelf_of
from madang.skills.registry import SkillRegistry
from madang.skills.skill import folded
from madang.skills.skill_set import SkillSet, SkillStatus


def check_skills(config: Config, agent_id: str | None = None) -> Json:
    """`{agentId, budget, catalogueChars, overBudget, problems, skills}`. Blocks on the disk.

    A skill's `status` is `offered`, `on-demand` (over budget), `command-only`, `unreachable`, `gated`, `not-allowed`,
    `shadowed` or `broken`, and its `reasons` say why.
    """
    agent_id = config.agent(agent_id).id
    return report_on(config, agent_id, shelf_of(SkillRegistry(), config, agent_id))


def report_on(config: Config, agent_id: str, shelf: SkillSet) -> Json:
    rights = rights_of(config, SessionKey(agent_id, "main"), Authority.of_owner("terminal"))
    unreadable = rights.refusal("read")
    commands = {skill: name for name, skill in shelf.commands.items()}
    sandboxed = config.settings(agent_id).sandbox.mode != "off"
    rows = [_row(shelf, it, commands.get(it.skill), unreadable, sandboxed=sandboxed) for it in shelf.standings]
    return {
        "agentId": agent_id,
        "budget": shelf.budget,
        "catalogueChars": 0 if unreadable else len(shelf.catalogue.text),
        "overBudget": not shelf.catalogue.whole,
        "problems": [*shelf.problems, *_unknown_names(shelf)],
        "skills": rows,
    }


def _row(
    shelf: SkillSet, standing: SkillStatus, command: str | None, unreadable: str | None, *, sandboxed: bool
) -> Json:
    skill = standing.skill
    status, reasons = _status(shelf, standing, unreadable)
    warnings = [*skill.warnings, *shelf.gate.warnings(skill)]
    variables = shelf.gate.variables(skill) if standing.state == "ready" else {}
    if sandboxed and variables:
        warnings.append(f"Sandboxed runs do not get {', '.join(variables)}. To pass a variable, use the agent's .env.")
    for name in (name for name, value in variables.items() if shelf.env[name] != value):
        warnings.append(f"An earlier skill sets {name} to another value, which this one gets too.")
    line = "" if unreadable else shelf.catalogue.lines.get(skill, "")
    size = 0
    with suppress(OSError):
        size = skill.path.stat().st_size
    return {
        "name": skill.name,
        "description": skill.description,
        "location": str(skill.path),
        "eligible": standing.state == "ready",
        "reasons": reasons,
        "status": status,
        "source": standing.found.tier,
        "command": f"/{command}" if command else None,
        "warnings": warnings,
        "cost": {
            "promptChars": len(line),
            "promptTokens": text_size(line).tokens(),
            "describedTokens": text_size(entry(skill)).tokens(),
            "fileBytes": size,
        },
    }


def _status(shelf: SkillSet, standing: SkillStatus, unreadable: str | None) -> tuple[str, list[str]]:
    skill = standing.skill
    if standing.state != "ready":
        return standing.state, list(standing.reasons)
    if not skill.for_model:
        hidden = "It has `disable-model-invocation: true`, so the model is not told of it."
    elif unreadable:
        hidden = f"The model could not open it: {unreadable}"
    elif not shelf.budget:
        hidden = "maxSkillsPromptChars is 0."
    elif shelf.catalogue.whole:
        return "offered", []
    else:
        return "on-demand", [
            "Over budget (maxSkillsPromptChars): its description comes with the messages that it fits."
        ]
    return ("command-only", [hidden]) if skill.for_user else ("unreachable", [hidden, "It is not user-invocable."])


def _unknown_names(shelf: SkillSet) -> list[str]:
    known = {folded(name) for it in shelf.standings for name in (it.skill.name, it.skill.key, it.skill.folder.name)}
    problems = []
    for name in shelf.gate.allowlist or ():
        if folded(name) not in known and "*" not in name:
            near = did_you_mean(folded(name), known)
            problems.append(f"The agent's `skills` list names {name!r}, which is not installed.{near}")
    return problems
