"""Keeps the images of a request within what providers take. The stored history keeps the originals."""

import asyncio
import base64
import io
from collections.abc import Sequence
from dataclasses import replace

from cachetools import LRUCache

from madang.core.messages import AssistantMessage, Image, Message, Text
from madang.system.images import MAX_SIDE, scaled_down

_MAX_IMAGES = 100  # Anthropic's limit
_MAX_CHARS = 18_000_000  # of base64. Gemini takes 20 MB in a request, and Anthropic 32
_HEAVY_CHARS = 1_000_000
_LEFT_OUT = Text("[An old image was left out here, to make room for newer ones.]")


class ImageFitter:
    """Scales each large image once, and leaves out the oldest when there are too many."""

    def __init__(self) -> None:
        self._fitted: LRUCache[int, Image] = LRUCache(2 * _MAX_CHARS, getsizeof=lambda image: len(image.data) + 1000)
        self._one_at_a_time = asyncio.Lock()

    async def fit(self, messages: Sequence[Message]) -> list[Message]:
        fitted = list(messages)
        count = 0
        chars = 0
        for index, message in reversed(list(enumerate(messages))):
            if isinstance(message, AssistantMessage) or Image not in map(type, message.content):
                continue
            parts = list(message.content)
            for place, part in reversed(list(enumerate(parts))):
                if isinstance(part, Image):
                    count += 1
                    room = count <= _MAX_IMAGES and chars <= _MAX_CHARS
                    small = await self._small(part) if room else part
                    chars += len(small.data)
                    parts[place] = small if room and chars <= _MAX_CHARS else _LEFT_OUT
            fitted[index] = replace(message, content=tuple(parts))
        return fitted

    async def _small(self, image: Image) -> Image:
        if known := self._fitted.get(hash(image)):
            return known
        async with self._one_at_a_time:
            raw = await asyncio.to_thread(_if_large, image)
            small = (raw and await scaled_down(raw)) or image
        if len(small.data) <= _MAX_CHARS:
            self._fitted[hash(image)] = small
        return small


def _if_large(image: Image) -> bytes | None:
    """Only the header is read here. What has none that can be read is left for the provider to judge."""
    from PIL import Image as Pillow

    try:
        raw = base64.b64decode(image.data)
        size = Pillow.open(io.BytesIO(raw), formats=("PNG", "JPEG", "GIF", "WEBP")).size
    except (OSError, ValueError, Pillow.DecompressionBombError):
        return None
    return raw if max(size) > MAX_SIDE or len(image.data) > _HEAVY_CHARS else None
