"""Speaking to an agent as the owner."""

import asyncio
import base64
from pathlib import Path

from aiohttp import web
from pydantic import BaseModel, Field

from madang.channels.inbound.media import MAX_FILES, digest, safe_name
from madang.core.codec import Json, dumps
from madang.core.delivery import may_become_silent
from madang.core.errors import MadangError
from madang.core.identity import Authority
from madang.core.messages import Image, Text
from madang.core.runs import Input
from madang.runtime.routing import route_direct
from madang.runtime.services import Services
from madang.store.later import LaterReplies
from madang.system.files import write_atomic
from madang.tools.files import as_image, image_type
from madang.web.control import MAX_TEXT_CHARS, SessionRequest
from madang.web.dashboard import uploads_folder
from madang.web.dashboard.markup import tree_of
from madang.web.server import read_body


class _Attachment(BaseModel):
    name: str = Field(max_length=1000)
    data: str  # Base64


class _Words(BaseModel):
    text: str = Field(max_length=MAX_TEXT_CHARS)


class _Message(_Words):
    id: str = Field(min_length=1, max_length=200)  # sending it again has no effect
    session: str
    files: list[_Attachment] = Field(default_factory=list, max_length=MAX_FILES)


async def send(services: Services, request: web.Request) -> Json:
    """Answers once the message is stored. The page follows the run through the session's events."""
    message = await read_body(request, _Message)
    config = services.config.current
    if not message.text.strip() and not message.files:
        raise MadangError("The message is empty.")
    route = route_direct(config, None, message.session, matched_by="explicit")
    images, notes = await asyncio.to_thread(_keep, message, uploads_folder(config, route.session))
    text = message.text if message.text.strip() else f"({', '.join(safe_name(it.name) for it in message.files)})"
    owner = Authority.of_owner("api")
    input = Input(f"dashboard:{message.id}", route, (Text(text), *images), owner, preamble="\n".join(notes))
    await LaterReplies(services.store).take(route.session)  # the page has shown them
    return {"accepted": await services.runtime.receive(input)}


def _keep(message: _Message, folder: Path) -> tuple[list[Image], list[str]]:
    images = []
    notes = []
    for number, attachment in enumerate(message.files):
        path = folder / digest(f"{message.id}:{number}") / safe_name(attachment.name)
        try:
            data = base64.b64decode(attachment.data, validate=True)
            write_atomic(path, data, 0o600)
        except (ValueError, OSError) as error:
            raise MadangError(f"{path.name} could not be kept, so the message was not sent: {error}.") from None
        notes.append(f"Attached, {len(data):,} bytes: {dumps(str(path))}")
        if image := as_image(data):
            images.append(image)
        elif image_type(data):
            notes.append("That image is too large to be shown to you.")
    return images, notes


async def stop(services: Services, request: web.Request) -> Json:
    asked = await read_body(request, SessionRequest)
    route = route_direct(services.config.current, None, asked.session, matched_by="explicit")
    return {"stopped": await services.runtime.stop(route.session)}


async def markdown(_: Services, request: web.Request) -> Json:
    """For a reply that is still being written."""
    text = (await read_body(request, _Words)).text
    return {"tree": [] if may_become_silent(text) else await asyncio.to_thread(tree_of, text)}
