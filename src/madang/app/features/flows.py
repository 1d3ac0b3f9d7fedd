"""Flows and the ledger of tasks. All but their wiring is imported on first use."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from aiohttp import web

from madang.app.features.backends import OnFirstUse
from madang.app.features.hooks import outside_runs_of
from madang.app.features.triggers import destinations_of
from madang.app.parts import Parts
from madang.core.commands import ChatCommand
from madang.core.errors import MadangError
from madang.core.identity import SessionKey
from madang.core.runs import Input, Outcome, Result, Run
from madang.core.tools import Tool
from madang.core.turn import Backend
from madang.flows import FLOW, STEP
from madang.system.spellings import spellings
from madang.tasks import TaskLedger
from madang.web.server import reply

if TYPE_CHECKING:
    from madang.flows.chat import FlowChat


def install(parts: Parts) -> None:
    extensions = parts.extensions
    extensions.backends |= {FLOW: OnFirstUse(partial(_conductor, parts)), STEP: OnFirstUse(partial(_pauses, parts))}
    extensions.completion_handlers |= {FLOW: partial(_flow_ended, parts), STEP: partial(_step_ended, parts)}
    extensions.tool_sources.append(partial(_tools, parts))
    extensions.commands += [
        ChatCommand(
            "flow",
            "List the flows, or start one: NAME input=value",
            lambda *it: parts.shared(_chat).flow_command(*it),
            ("flows",),
            True,
        ),
        ChatCommand(
            "tasks", "List background work, or: cancel ID", lambda *it: parts.shared(_chat).tasks_command(*it), (), True
        ),
    ]
    parts.routes += [
        web.get("/api/tasks", partial(_list, parts)),
        web.get("/api/tasks/{id}", partial(_show, parts)),
        web.post("/api/tasks/{id}/cancel", partial(_cancel, parts)),
    ]

    @asynccontextmanager
    async def filtering_last() -> AsyncIterator[None]:
        extensions.outcome_filters.append(_kept_for_the_flow)  # after the unattended contract has read the reply
        yield

    parts.resources.append(filtering_last)


def _conductor(parts: Parts) -> Backend:
    from madang.flows.runner import FlowRunner

    return FlowRunner(parts.config, parts.store.db, parts.runtime, parts.clock)


def _pauses(parts: Parts) -> Backend:
    from madang.flows.wait_step import WaitStep

    return WaitStep(parts.store.db, parts.runtime, parts.shared(destinations_of), parts.clock, parts.extensions.mask)


def _chat(parts: Parts) -> "FlowChat":
    from madang.flows.chat import FlowChat

    return FlowChat(parts.config, parts.store, parts.runtime)


def _tool(parts: Parts) -> Tool:
    from madang.flows.chat import flow_tool

    return flow_tool(parts.shared(_chat))


async def _tools(parts: Parts, run: Run) -> Sequence[Tool]:
    return [parts.shared(_tool)] if spellings(run.agent.workspace / "flows") else []


def _kept_for_the_flow(run: Run, outcome: Outcome) -> Outcome:
    if run.input.trigger != STEP or outcome.status != "ok":
        return outcome
    return replace(outcome, text="" if outcome.silent else outcome.text, silent=True)


async def _step_ended(parts: Parts, input: Input, _: Result) -> None:
    await parts.runtime.nudge(SessionKey.parse(input.data["flowSession"]))


async def _flow_ended(parts: Parts, input: Input, result: Result) -> None:
    if result.outcome.status == "ok":
        return
    for session in await TaskLedger(parts.store).cancel_below(result.run_id):
        await parts.runtime.nudge(session)
    if result.outcome.status != "stopped" and not input.destination:
        await parts.shared(outside_runs_of).alert(input.session.agent, f"flow:{result.run_id}", result.outcome.text)


async def _list(parts: Parts, request: web.Request) -> web.Response:
    """`?kind=&agent=&state=&limit=`"""
    kind, agent, state = (request.query.get(name) or None for name in ("kind", "agent", "state"))
    limit = request.query.get("limit", "50")
    if not re.fullmatch(r"[1-9][0-9]{0,2}", limit):
        raise MadangError("`limit` is a number from 1 to 999.")
    return reply({"tasks": await TaskLedger(parts.store).recent(kind=kind, agent=agent, state=state, limit=int(limit))})


async def _show(parts: Parts, request: web.Request) -> web.Response:
    from madang.flows.starting import FlowRuns

    task = await TaskLedger(parts.store).show(request.match_info["id"])
    return reply(task | (await FlowRuns(parts.store).show(task["id"]) if task["kind"] == FLOW else {}))


async def _cancel(parts: Parts, request: web.Request) -> web.Response:
    for session in await TaskLedger(parts.store).cancel(request.match_info["id"]):
        await parts.runtime.nudge(session)
    return reply({"ok": True})
