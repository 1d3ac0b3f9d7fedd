"""Stored messages refer to their pictures by path. These functions write the files, and read them back."""

import asyncio
import base64
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from madang.core.messages import AssistantMessage, Content, Image, Message, Text
from madang.system.files import write_atomic
from madang.system.images import PictureError, digest_of, image_type, pictures_of

log = logging.getLogger(__name__)
M = TypeVar("M", bound=Message)
_MISSING = Text("[A picture was here, but its file is missing. If it matters, ask for it again.]")


async def stored(content: Content, folder: Path) -> Content:
    """With each picture fitted, written under `folder`, and referred to. Raises PictureError and OSError."""
    parts = [new for part in content for new in await _fitted(await _read(part))]
    return tuple([await asyncio.to_thread(_write, it, folder) if isinstance(it, Image) else it for it in parts])


async def stored_message(message: M, folder: Path) -> M:
    """As `stored`, but a picture that cannot be read becomes a note."""
    if isinstance(message, AssistantMessage) or Image not in map(type, message.content):
        return message
    parts: list[Text | Image] = []
    for part in message.content:
        try:
            parts += await stored((part,), folder)
        except PictureError as error:
            parts.append(Text(f"[{error}]"))
    return replace(message, content=tuple(parts))


async def loaded(content: Content) -> Content:
    """With each picture fitted and in Base64, or a note that says why it is not."""
    parts: list[Text | Image] = []
    for part in content:
        try:
            parts += await _fitted(await _read(part), strict=False)
        except PictureError as error:
            parts.append(Text(f"[{error}]"))
    return tuple(parts)


async def loaded_messages(messages: Sequence[Message]) -> list[Message]:
    return [
        it
        if isinstance(it, AssistantMessage) or Image not in map(type, it.content)
        else replace(it, content=await loaded(it.content))
        for it in messages
    ]


async def _read(part: Text | Image) -> Text | Image:
    if isinstance(part, Text) or not part.path:
        return part
    try:
        data = await asyncio.to_thread(lambda: base64.b64encode(Path(part.path).read_bytes()).decode())
    except OSError as error:
        log.warning("A picture is left out: %s", error)
        return _MISSING
    return Image(part.media_type, data, source=part.source)


async def _fitted(part: Text | Image, *, strict: bool = True) -> Content:
    """Unless `strict`, a format that we do not know is left for the provider to judge."""
    if isinstance(part, Text) or part.source:
        return (part,)
    try:
        raw = await asyncio.to_thread(base64.b64decode, part.data)
    except ValueError:
        raise PictureError("its data is not valid base64") from None
    return await pictures_of(raw) if strict or image_type(raw) else (part,)


def _write(image: Image, folder: Path) -> Image:
    raw = base64.b64decode(image.data)
    path = folder / digest_of(raw) / f"picture.{image.media_type.removeprefix('image/')}"
    if path.exists():
        os.utime(path.parent)  # so that it is not swept away before the new message names it
    else:
        write_atomic(path, raw, 0o600)
    return replace(image, data="", path=str(path), size=len(raw))
