"""The route that starts a memory sweep."""

import asyncio
import json

from aiohttp import web
from pydantic import BaseModel, Field

from madang.agent.dreaming import dream_input
from madang.core.errors import MadangError
from madang.runtime.services import Services
from madang.web.server import read_body, reply

_LONG_POLL_SECONDS = 60


class DreamRequest(BaseModel):
    """The body of a request for a memory sweep."""

    id: str = Field(min_length=1, max_length=200)  # asking again follows the same sweep
    agent: str | None = None
    preview: bool = False


async def dream(services: Services, request: web.Request) -> web.Response:
    asked = await read_body(request, DreamRequest)
    await services.config.refresh()
    agent_id = services.config.current.agent(asked.agent).id
    source_id = f"dream:{asked.id}"
    await services.runtime.submit(dream_input(agent_id, source_id, "api", preview=asked.preview))
    try:
        result = await asyncio.wait_for(services.runtime.result(source_id), _LONG_POLL_SECONDS)
    except TimeoutError:
        return reply({"done": False})
    if result.outcome.status != "ok":
        raise MadangError(f"The sweep failed: {result.outcome.text}")
    facts = {"done": True, "agentId": agent_id, "runId": result.run_id, "usage": result.usage.to_json()}
    return reply(facts | json.loads(result.outcome.text))
