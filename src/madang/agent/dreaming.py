"""The memory sweep as a run, so that its one model call is metered, capped and explained like any other."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from madang.agent.side_call import SideCall
from madang.config.snapshot import Config
from madang.core.clock import Clock
from madang.core.codec import dumps
from madang.core.identity import Authority, Origin, Route, SessionKey
from madang.core.messages import Text
from madang.core.models import Models
from madang.core.runs import Input, Outcome, Payload, RunOptions
from madang.core.turn import Backend, Turn
from madang.memory import dreaming
from madang.memory.curated import curated_lines
from madang.memory.scope import MemoryScope
from madang.memory.settings import dream_settings

_SECONDS = 600
_TOKENS_A_FACT = 300


@dataclass(frozen=True, slots=True)
class DreamRun(Payload):
    """A memory sweep. A preview changes no file."""

    handler = "dream"

    preview: bool = False


def dream_input(agent_id: str, source_id: str, origin: Origin = "schedule", *, preview: bool = False) -> Input:
    """Submit this to sweep. The outcome's text is JSON: `{notesRead, facts: [{line, replaces}], more, preview}`."""
    route = Route(SessionKey(agent_id, "dream"), "dream")
    content = (Text("Sweep the notes into MEMORY.md."),)
    input = Input(source_id, route, content, Authority.of_owner(origin), "dream", options=RunOptions(queue="followup"))
    return input.with_payload(DreamRun(preview))


async def sweep_is_due(config: Config, agent_id: str) -> bool:
    """For a scheduler: whether dreaming is on and there are notes that no sweep has read."""
    enabled = dream_settings(config, agent_id).enabled
    return enabled and await asyncio.to_thread(dreaming.has_new_notes, MemoryScope(config, agent_id))


@dataclass(frozen=True, slots=True)
class DreamHandler:
    """Runs the sweep that promotes facts from notes into MEMORY.md."""

    config: Callable[[], Config]
    models: Models
    backends: Mapping[str, Backend]
    clock: Clock

    async def run(self, turn: Turn) -> Outcome:
        config = self.config()
        agent_id = turn.run.agent.id
        preview = turn.run.input.payload(DreamRun).preview
        scope = MemoryScope(config, agent_id)
        settings = dream_settings(config, agent_id)
        material = dreaming.Material()
        done = []
        if await asyncio.to_thread(dreaming.has_new_notes, scope):
            model = self.models.chain(agent_id, settings.model)[0]
            budget = min(settings.max_input_tokens, model.context_window // 2)
            material = await asyncio.to_thread(dreaming.gather, scope, budget)
            answer_tokens = min(_TOKENS_A_FACT * (settings.max_facts + 2), model.context_window // 4)
            instructions = dreaming.INSTRUCTIONS.format(most=settings.max_facts)
            aside = SideCall(turn, model, self.backends, _SECONDS)
            answer = await aside.ask("dream", instructions, material.text, answer_tokens)
            changes = dreaming.proposed(answer, material)[: settings.max_facts]
            if preview:
                done = dreaming.with_changes(await asyncio.to_thread(curated_lines, scope.workspace), changes)
            else:
                now = datetime.fromtimestamp(self.clock.now(), config.timezone(agent_id))
                done = await asyncio.to_thread(dreaming.promote, scope, changes, material.progress, now)
        facts = [{"line": change.line, "replaces": change.replaced} for change in done]
        report = {"notesRead": len(material.notes), "facts": facts, "more": material.more, "preview": preview}
        turn.step("dream", notesRead=len(material.notes), facts=len(facts), preview=preview)
        return Outcome("ok", dumps(report), silent=True)
