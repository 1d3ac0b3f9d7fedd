"""The context window: pruning, compaction, and the commands that show what fills it."""

import asyncio
import base64
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from aiohttp import web

from madang.agent.context import budget
from madang.agent.context.compaction import Compactor
from madang.agent.context.preview import RequestPreview
from madang.agent.context.treemap import treemap
from madang.app.parts import Parts
from madang.config.snapshot import Config
from madang.core.codec import short_hash
from madang.core.commands import ChatCommand
from madang.core.delivery import Outgoing
from madang.core.errors import MadangError
from madang.core.identity import Authority
from madang.core.runs import Input, RunOptions
from madang.runtime.routing import route_direct
from madang.store.history import History
from madang.system.files import write_atomic
from madang.web.server import reply


def install(parts: Parts) -> None:
    extensions = parts.extensions
    store = parts.store

    def config() -> Config:
        return parts.config.current

    history = History(store.db)
    compactor = Compactor(config, parts.models, extensions.backends, store.sessions, history, parts.clock)
    window = budget.ContextBudget(compactor, parts.runtime, extensions.on_compaction)
    previews = RequestPreview(parts.config, store, parts.models, extensions, parts.clock)
    extensions.request_filters.append(window.amend)
    extensions.before_model.append(window.before_model)
    extensions.on_overflow.append(window.on_overflow)
    extensions.backends[budget.BACKEND] = window
    extensions.status_lines.append(partial(_status, previews))
    extensions.commands += [
        ChatCommand("compact", "Summarise the older conversation; text after it is the focus", window.command),
        ChatCommand("context", "Show what fills the window: list, detail or map", partial(_show, previews), (), True),
    ]
    parts.routes.append(web.get("/api/context", partial(_api, parts, previews)))


async def _status(previews: RequestPreview, input: Input) -> Sequence[str]:
    try:
        report = await previews.report(input)
    except MadangError as error:
        return [f"Context: unknown. {error}" if input.authority.owner else "Context: unknown."]
    cut = [item.name for item in report.items if item.cut]
    return [report.headline, *([f"Cut to fit: {', '.join(cut)}. See /context."] if cut else [])]


async def _show(previews: RequestPreview, input: Input, rest: str) -> str | Outgoing:
    if (view := rest.lower() or "list") not in ("list", "detail", "map"):
        raise MadangError(f"{rest!r} is not a view. Use /context list, /context detail or /context map.")
    report = await previews.report(input)
    if view != "map":
        return report.text(detail=view == "detail")
    name = short_hash(report.session, 12)
    path = previews.config.current.home.path / "media" / f"context-{name}.png"
    await asyncio.to_thread(lambda: write_atomic(path, treemap(report), mode=0o600))
    return Outgoing(report.headline, (str(path),)) if input.destination else f"{report.headline}\nThe map is in {path}"


async def _api(parts: Parts, previews: RequestPreview, request: web.Request) -> web.Response:
    """`?agent=&session=` name the session. `view=list|detail` adds `text`, and `view=map` adds `png` in Base64."""
    await parts.config.refresh()
    query = request.query
    route = route_direct(parts.config.current, query.get("agent"), query.get("session"), matched_by="explicit")
    input = Input("preview", route, (), Authority.of_owner("api"))
    # A room's session is shown as the room gets it, not as the owner at a terminal would.
    for run in await parts.store.runs.recent(session=route.session, limit=20):
        if run.trigger == "chat" and (inputs := await parts.store.runs.inputs(run.id)):
            input = replace(inputs[0], options=RunOptions())
            break
    report = await previews.report(input)
    view = query.get("view")
    body = report.to_json()
    if view == "map":
        body["png"] = base64.b64encode(await asyncio.to_thread(treemap, report)).decode()
    if view:
        body["text"] = report.text(detail=view == "detail")
    return reply(body)
