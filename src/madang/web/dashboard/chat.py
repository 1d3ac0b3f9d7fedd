"""Speaking to an agent as the owner."""

import asyncio
import base64
from pathlib import Path

from aiohttp import web
from pydantic import BaseModel, Field

from madang.channels.inbound.media import MAX_FILES
from madang.core.codec import Json
from madang.core.delivery import may_become_silent
from madang.core.errors import MadangError
from madang.core.identity import Authority
from madang.core.messages import Image, Text
from madang.core.runs import Input
from madang.documents.attachments import share_of, show_file
from madang.documents.uploads import keep_upload, safe_name, uploads_folder
from madang.runtime.routing import route_direct
from madang.runtime.services import Services
from madang.store.later import LaterReplies
from madang.system.images import image_type
from madang.web.control import MAX_TEXT_CHARS, SessionRequest
from madang.web.dashboard.markup import tree_of
from madang.web.server import WithUploads, read_body


class _Attachment(BaseModel):
    name: str = Field(max_length=1000)
    data: str  # Base64


class _Words(BaseModel):
    text: str = Field(max_length=MAX_TEXT_CHARS)


class _Message(_Words, WithUploads):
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
    shown, notes = await _keep(message, uploads_folder(config, route.session))
    text = message.text if message.text.strip() else f"({', '.join(safe_name(it.name) for it in message.files)})"
    owner = Authority.of_owner("api")
    input = Input(f"dashboard:{message.id}", route, (Text(text), *shown), owner, preamble="\n".join(notes))
    await LaterReplies(services.store).take(route.session)  # the page has shown them
    return {"accepted": await services.runtime.receive(input)}


async def _keep(message: _Message, folder: Path) -> tuple[list[Text | Image], list[str]]:
    shown: list[Text | Image] = []
    notes = []
    for number, attachment in enumerate(message.files):
        name = safe_name(attachment.name)
        try:
            data = await asyncio.to_thread(base64.b64decode, attachment.data, validate=True)
        except ValueError as error:
            raise MadangError(f"{name} could not be kept, so the message was not sent: {error}.") from None
        notes.append(await keep_upload(folder, f"{message.id}:{number}", name, data))
        file = await show_file(name, data, share_of(len(message.files)))
        if file.problem and image_type(data):
            raise MadangError(f"{file.problem} The message was not sent.")
        shown += file.content
        notes += filter(None, [file.remark])
    return shown, notes


async def stop(services: Services, request: web.Request) -> Json:
    asked = await read_body(request, SessionRequest)
    route = route_direct(services.config.current, None, asked.session, matched_by="explicit")
    return {"stopped": await services.runtime.stop(route.session)}


async def markdown(_: Services, request: web.Request) -> Json:
    """For a reply that is still being written."""
    text = (await read_body(request, _Words)).text
    return {"tree": [] if may_become_silent(text) else await asyncio.to_thread(tree_of, text)}
