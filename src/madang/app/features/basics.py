"""What every gateway has: the native loop, the basic chat commands and the two APIs."""

from functools import partial

from aiohttp import web

from madang.agent.native import NativeBackend
from madang.app.parts import Parts
from madang.app.status import live_status
from madang.runtime.commands import BasicCommands
from madang.store.later import LaterReplies
from madang.web.control import ControlApi
from madang.web.openai_api import OpenAIApi
from madang.web.server import reply


def install(parts: Parts) -> None:
    extensions = parts.extensions
    extensions.backends["native"] = NativeBackend(parts.models, extensions)
    BasicCommands(parts.bundle, parts.runtime).install()
    parts.routes += ControlApi(
        parts.config, parts.runtime, parts.bus, parts.models, partial(live_status, parts)
    ).routes()
    parts.routes += OpenAIApi(parts.config, parts.runtime, parts.models, LaterReplies(parts.store)).routes()

    async def leave(_: web.Request) -> web.Response:
        parts.leave.set()
        return reply({"ok": True})

    # For `madang gateway stop`, and for a gateway that is starting and asks a command for the state.
    parts.routes.append(web.post("/api/leave", leave))
