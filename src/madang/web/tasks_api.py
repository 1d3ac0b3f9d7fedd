"""The routes behind `madang tasks`."""

import re

from aiohttp import web

from madang.core.errors import MadangError
from madang.flows import FLOW
from madang.flows.starting import FlowRuns
from madang.runtime.services import Services
from madang.tasks import TaskLedger
from madang.web.server import reply


async def listing(services: Services, request: web.Request) -> web.Response:
    """`?kind=&agent=&state=&limit=`"""
    kind, agent, state = (request.query.get(name) or None for name in ("kind", "agent", "state"))
    limit = request.query.get("limit", "50")
    if not re.fullmatch(r"[1-9][0-9]{0,2}", limit):
        raise MadangError("`limit` is a number from 1 to 999.")
    tasks = await TaskLedger(services.store).recent(kind=kind, agent=agent, state=state, limit=int(limit))
    return reply({"tasks": tasks})


async def show(services: Services, request: web.Request) -> web.Response:
    task = await TaskLedger(services.store).show(request.match_info["id"])
    return reply(task | (await FlowRuns(services.store).show(task["id"]) if task["kind"] == FLOW else {}))


async def cancel(services: Services, request: web.Request) -> web.Response:
    for session in await TaskLedger(services.store).cancel(request.match_info["id"]):
        await services.runtime.nudge(session)
    return reply({"ok": True})
