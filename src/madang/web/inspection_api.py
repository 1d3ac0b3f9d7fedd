"""The routes that show what an agent's next turn would be given: its context and its skills."""

import asyncio
import base64
from dataclasses import replace

from aiohttp import web

from madang.agent.context.preview import RequestPreview
from madang.agent.context.treemap import treemap
from madang.config.live import LiveConfig
from madang.core.identity import Authority
from madang.core.runs import Input, RunOptions
from madang.runtime.routing import route_direct
from madang.skills.prompt import SkillPrompt
from madang.skills.report import report_on
from madang.web.server import reply


async def context(preview: RequestPreview, request: web.Request) -> web.Response:
    """`?agent=&session=` name the session. `view=list|detail` adds `text`, and `view=map` adds `png` in Base64."""
    await preview.config.refresh()
    query = request.query
    route = route_direct(preview.config.current, query.get("agent"), query.get("session"), matched_by="explicit")
    input = Input("preview", route, (), Authority.of_owner("api"))
    # A room's session is shown as the room gets it, not as the owner at a terminal would.
    for run in await preview.store.runs.recent(session=route.session, limit=20):
        if run.trigger == "chat" and (inputs := await preview.store.runs.inputs(run.id)):
            input = replace(inputs[0], options=RunOptions())
            break
    report = await preview.report(input)
    view = query.get("view")
    body = report.to_json()
    if view == "map":
        body["png"] = base64.b64encode(await asyncio.to_thread(treemap, report)).decode()
    if view:
        body["text"] = report.text(detail=view == "detail")
    return reply(body)


async def skills(live: LiveConfig, prompt: SkillPrompt, request: web.Request) -> web.Response:
    await live.refresh()
    config = live.current
    agent_id = config.agent(request.query.get("agent")).id
    return reply(await asyncio.to_thread(report_on, config, agent_id, await prompt.current(agent_id)))
