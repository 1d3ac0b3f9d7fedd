"""Sub-agents, handoffs, personas and the gateway's side of tmux rooms."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING

from aiohttp import web

from madang.app.features.cron import jobs_of
from madang.app.parts import Parts
from madang.core.codec import Json
from madang.core.delivery import Delivery, SaveProgress
from madang.core.models import ModelInfo
from madang.core.runs import Input, Outcome, Run
from madang.core.tools import Tool
from madang.core.turn import Turn
from madang.delegation.directory import DirectoryTools
from madang.delegation.handoffs import Handoffs
from madang.delegation.service import ROOM_BACKEND, TMUX, DelegationService
from madang.delegation.subagents import Subagents
from madang.personas.checks import refusals
from madang.personas.loader import Personas
from madang.personas.schedules import RECORD, HarnessSchedules
from madang.store.delegations import HANDOFF, REPORT, SUBAGENT, Delegations
from madang.system.tasks import Background
from madang.triggers.cron.creator import Creator

if TYPE_CHECKING:
    from madang.delegation.external_rooms import ExternalRooms


class _RoomsOnFirstUse:
    def __init__(self, parts: Parts, delegations: DelegationService) -> None:
        self._parts = parts
        self._delegations = delegations
        self.rooms = cache(self._build)

    def _build(self) -> "ExternalRooms":
        from madang.delegation.external_rooms import ExternalRooms

        return ExternalRooms(self._parts.config, self._delegations)

    async def advance(self, turn: Turn, model: ModelInfo, *, last_resort: bool) -> Outcome:
        return await self.rooms().advance(turn, model, last_resort=last_resort)

    async def deliver(self, delivery: Delivery, save: SaveProgress) -> None:
        await self.rooms().deliver(delivery, save)

    async def handle(self, request: web.Request) -> web.Response:
        from madang.web.rooms_api import answer_room

        return await answer_room(request, self._parts.config, self._parts.runtime, self._parts.store)


def install(parts: Parts) -> None:
    config = parts.config
    extensions = parts.extensions
    sessions = parts.store.sessions
    delegations = DelegationService(Delegations(parts.store.db, parts.clock), sessions, parts.runtime, parts.clock)
    personas = Personas(config)
    subagents = Subagents(config, delegations, personas, parts.models)
    foreign = _RoomsOnFirstUse(parts, delegations)
    handoffs = Handoffs(config, delegations, personas, sessions)
    directory = DirectoryTools(config, delegations, personas, sessions)

    async def tools(run: Run) -> Sequence[Tool]:
        in_room = [foreign.rooms().tool] if run.input.options.backend == ROOM_BACKEND else []
        return [handoffs.tool_for(run), *subagents.tools, *directory.tools, *in_room]

    async def on_reset(input: Input, reason: str, _: object) -> None:
        if reason in ("new", "reset"):
            await delegations.stop(input.session, SUBAGENT)

    async def status(input: Input) -> Sequence[str]:
        unfinished = [each for each in await delegations.store.requested_by(input.session) if not each.outcome]
        return [f"Sub-agents and handoffs at work: {len(unfinished)}"] if unfinished else []

    extensions.sections.insert(0, personas.sections)
    extensions.tool_sources.append(tools)
    extensions.tool_filters.insert(0, personas.shown)
    extensions.tool_gates.append(personas.gate)
    extensions.path_guards.append(personas.guard)
    extensions.turn_starts += [subagents.admit, handoffs.announce]
    extensions.completion_handlers |= dict.fromkeys((SUBAGENT, HANDOFF, REPORT), delegations.settle)
    extensions.on_stop.append(delegations.stop)
    extensions.on_reset.append(on_reset)
    extensions.status_lines.append(status)
    extensions.backends[ROOM_BACKEND] = foreign
    extensions.senders[TMUX] = foreign.deliver
    parts.routes.append(web.post("/api/rooms/{agent}", foreign.handle))
    _keep_schedules(parts)


def _keep_schedules(parts: Parts) -> None:
    async def keep(prefix: str, wanted: Mapping[str, Json]) -> dict[str, str]:
        return await parts.shared(jobs_of).keep(prefix, wanted, Creator.of_file())

    schedules = HarnessSchedules(parts.config, parts.store.records, keep)

    @asynccontextmanager
    async def watching() -> AsyncIterator[None]:
        async with Background() as tasks:
            tasks.start(schedules.run(), "harness schedules")
            yield

    async def health() -> list[Json]:
        refused = await parts.store.records.all(RECORD)
        return [finding.to_json() for agent, why in refused.items() for finding in refusals(agent, why)]

    parts.services["harnesses"] = watching
    parts.health["harnesses"] = health
