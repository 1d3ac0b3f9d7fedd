"""How the program in a tmux room gets its persona and calls our tools. Each call is a run, with the usual gates."""

import asyncio
import json
from contextlib import suppress

from aiohttp import web
from pydantic import BaseModel, Field

from madang.core.errors import MadangError
from madang.core.messages import ToolCall
from madang.delegation.external_rooms import room_input
from madang.personas.tmux.rooms import room_of
from madang.runtime.services import Services
from madang.web.server import read_body, reply

_HOLD_SECONDS = 60


class RoomRequest(BaseModel):
    """The body of a request from a tmux room."""

    id: str = Field(min_length=1, max_length=200)  # sending it again follows the same run
    call: ToolCall | None = None


async def answer_room(services: Services, request: web.Request) -> web.Response:
    """Answers `{}` while the call is still running; the caller then asks again."""
    asked = await read_body(request, RoomRequest)
    await services.config.refresh()
    room = room_of(services.config.current, request.match_info["agent"])
    input = room_input(room.agent, room.session, asked.call, asked.id)
    await services.runtime.submit(input)
    with suppress(TimeoutError):
        result = await asyncio.wait_for(services.runtime.result(input.source_id), _HOLD_SECONDS)
        if result.outcome.status != "ok":
            raise MadangError(result.outcome.text)
        if not asked.call:
            return reply((await services.store.runs.find(result.run_id)).record["room"])
        return reply(json.loads(result.outcome.text))
    return reply({})
