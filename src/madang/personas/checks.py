"""What is missing or wrong in each persona's documents, for the doctor and `madang agents list`."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from madang.config.openclaw.vocabulary import suggestion
from madang.config.snapshot import Config
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.core.identity import Agent
from madang.findings import Finding
from madang.personas.agent_access import may_message
from madang.personas.documents import Harness, parse_definition, parse_harness
from madang.personas.loader import PARTS, path_of, project_agents, read_part
from madang.personas.schedules import RECORD
from madang.store.records import Records

_COMMENT = re.compile(r"<!--.*?(?:-->|$)", re.DOTALL)
# Not within a longer word, a path or a time of day. Korean joins a particle to the name.
_BEFORE = r"(?<![^\W_])(?<![/.-])(?<!\w_)(?<!\d )"
_AFTER = r"(?:(?![^\W_]|/|[._-]\w)|(?=님|씨|에게|한테|께|으로|(?:[이가은는을를와과의로랑]|이랑|하고)\b))"
_MAIN = r"(?<=[`@])main|main(?= agent|[가-힣])"  # alone, it is too common a word


def check_personas(config: Config) -> list[Finding]:
    """Reads files, and needs no gateway. Empty when all is well."""
    return [finding for agent in config.agent_ids for finding in check_persona(config, agent)]


def check_persona(config: Config, agent: str) -> Iterator[Finding]:
    settings = config.settings(agent)
    if settings.definition and not settings.harness:
        message = f"{agent} has a definition but no harness: nothing says how it behaves as a channel."
        fix = f"Write its tone, what it owns and what it does not do in a file, and set agents.entries.{agent}.harness."
        yield Finding("persona.harness", "warning", message, fix)
    left_out: list[str] = []
    list(project_agents(config.agent(agent), left_out))
    for problem in left_out:
        fix = "Repair or remove files in .claude/agents."
        yield Finding("persona.project", "warning", f"A sub-agent of {agent} is left out. {problem}", fix)
    for part in PARTS:
        if not (path := path_of(config, agent, part)):
            continue
        try:
            text = read_part(config, agent, part)
        except MadangError as error:
            yield Finding(f"persona.{part}", "error", str(error), f"{agent} answers again once {path} can be read.")
            continue
        document = parse_harness(text) if part == "harness" else parse_definition(text)
        problems = [*document.problems, *([] if document.text else ["It says nothing."])]
        if isinstance(document, Harness):
            problems += _unusable_handoffs(config, agent, document)
            yield from _missing_handoff_key(config, agent, document, path)
        for problem in problems:
            yield Finding(f"persona.{part}", "warning", f"The {part} of {agent}: {problem}", f"Edit {path}.")


def refusals(agent: str, refused: Mapping[str, str]) -> Iterator[Finding]:
    """`refused` is the agent's record in `schedules.RECORD`, which a gateway writes."""
    for name, why in refused.items():
        yield Finding("persona.schedule", "error", f"The schedule {name} in the harness of {agent} was refused.", why)


def _unusable_handoffs(config: Config, agent: str, harness: Harness) -> Iterator[str]:
    reachable = may_message(config, agent, harness)
    for other in harness.handoffs:
        if other not in config.agent_ids:
            hint = config.id_hint(other) or suggestion(other, config.agent_ids)
            yield f'It hands over to "{other}", and there is no such agent.{hint}'
        elif other not in reachable:
            why = "that is the agent itself" if other == agent else "tools.agentToAgent.enabled is false"
            yield f"It hands over to {other}, but {why}."


def _missing_handoff_key(config: Config, agent: str, harness: Harness, path: Path) -> Iterator[Finding]:
    if harness.lists_handoffs:
        return
    others = set(config.agent_ids) - {agent, *may_message(config, agent, harness)}
    if named := ", ".join(sorted(other for other in others if _names_agent(harness.text, config.agent(other)))):
        message = f"The harness of {agent} names {named}, but only its `handoff` key lets it hand work to an agent."
        fix = (
            f"To allow that, write `handoff: [{named}]` between `---` lines at the top of {path}. "
            "If it should hand work to nobody, write `handoff: []`."
        )
        yield Finding("persona.handoff", "warning", message, fix)


async def refused_schedules(records: Records) -> list[Json]:
    """For `madang status`."""
    refused = await records.all(RECORD)
    return [finding.to_json() for agent, why in refused.items() for finding in refusals(agent, why)]


def _names_agent(text: str, agent: Agent) -> bool:
    """Whether the text uses the agent's id or its name. That grants nothing."""
    names = {_folded(agent.id), _folded(agent.name)} - {""}
    words = (_MAIN if name == "main" else r"\s+".join(map(re.escape, name.split())) for name in names)
    return bool(re.search(f"{_BEFORE}(?:{'|'.join(words)}){_AFTER}", _folded(_COMMENT.sub("", text))))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().lower()
