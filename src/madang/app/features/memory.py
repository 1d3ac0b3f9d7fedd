"""Memory: recent notes in the prompt, the tools and their guards, the note that `/new` leaves, and the sweep."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from aiohttp import web
from pydantic import BaseModel, Field

from madang.agent import dreaming
from madang.agent.failover import model_chain
from madang.app.features.spending import meter_of
from madang.app.parts import Parts
from madang.config.snapshot import Config
from madang.core.errors import MadangError
from madang.core.messages import Entry
from madang.core.runs import Input, Run
from madang.core.turn import PromptSection
from madang.memory.conversations import Conversations, note_conversation
from madang.memory.recent import recent_notes, recent_paths
from madang.memory.scope import MemoryScope
from madang.memory.search import Memory, today
from madang.store.history import History
from madang.tools.memory import MemoryTools
from madang.web.server import read_body, reply

_LONG_POLL_SECONDS = 60


class DreamRequest(BaseModel):
    """The body of a request for a memory sweep."""

    id: str = Field(min_length=1, max_length=200)  # asking again follows the same sweep
    agent: str | None = None
    preview: bool = False


def memory_of(parts: Parts) -> Memory:
    """For `parts.shared`."""
    memory = Memory(parts.http, parts.clock)
    parts.resources.append(lambda: memory)
    return memory


def conversations_of(parts: Parts) -> Conversations:
    """For `parts.shared`."""
    conversations = Conversations(parts.store.db, parts.clock)
    parts.resources.append(lambda: conversations)
    return conversations


def install(parts: Parts) -> None:
    extensions = parts.extensions

    def config() -> Config:
        return parts.config.current

    meter = parts.shared(meter_of)
    tools = MemoryTools(
        config,
        parts.shared(memory_of),
        parts.shared(conversations_of),
        parts.clock,
        lambda run: partial(meter.embedding, run.agent.id, run),
    )
    extensions.private_grants.append(lambda run: tools.reader(run).sees_main)
    extensions.sections.append(lambda run: _notes(parts, tools.reader(run), run))
    extensions.tool_sources.append(tools.offered)
    extensions.tool_gates.append(tools.gate)
    extensions.path_roots.append(tools.shared_roots)
    extensions.path_guards.append(tools.guard)
    extensions.on_reset.append(partial(_note_ending, parts))
    extensions.backends[dreaming.BACKEND] = dreaming.MemorySweep(config, parts.models, extensions.backends, parts.clock)
    parts.routes.append(web.post("/api/memory/dream", partial(_dream, parts)))


async def _notes(parts: Parts, reader: MemoryScope, run: Run) -> Sequence[PromptSection]:
    if run.input.options.prompt != "full":
        return ()
    if not (paths := recent_paths(reader, today(reader, parts.clock))):  # a few stats cost less than a thread
        return ()
    on_a_model = replace(run.input, options=replace(run.input.options, backend=None))
    model = model_chain(on_a_model, run.settings.get("model"), parts.models)[0]
    return await asyncio.to_thread(recent_notes, reader, paths, model.context_window)


async def _note_ending(parts: Parts, input: Input, reason: str, entries: Sequence[Entry]) -> None:
    if reason == "fresh":  # an isolated job starts afresh every time, and was no conversation
        return
    stored = await parts.store.sessions.window(input.session)
    outside_runs = await History(parts.store.db).outside_runs(input.session)
    for audience in dict.fromkeys(item.audience for item in stored):
        reader = MemoryScope(parts.config.current, input.session.agent, audience)
        heard = [item for item in stored if item.audience == audience]
        await asyncio.to_thread(note_conversation, reader, heard, outside_runs)


async def _dream(parts: Parts, request: web.Request) -> web.Response:
    asked = await read_body(request, DreamRequest)
    await parts.config.refresh()
    agent_id = parts.config.current.agent(asked.agent).id
    source_id = f"dream:{asked.id}"
    await parts.runtime.submit(dreaming.dream_input(agent_id, source_id, "api", preview=asked.preview))
    try:
        result = await asyncio.wait_for(parts.runtime.result(source_id), _LONG_POLL_SECONDS)
    except TimeoutError:
        return reply({"done": False})
    if result.outcome.status != "ok":
        raise MadangError(f"The sweep failed: {result.outcome.text}")
    facts = {"done": True, "agentId": agent_id, "runId": result.run_id, "usage": result.usage.to_json()}
    return reply(facts | json.loads(result.outcome.text))
