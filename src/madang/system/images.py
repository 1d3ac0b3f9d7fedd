"""Scales images down to a size that every model API takes."""

import asyncio
import base64
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from madang.core.messages import Image
from madang.system.children import child, python_child, python_env

MAX_SIDE = 2000  # Anthropic's limit in a request with over 20 images
_SECONDS = 60


async def scaled_down(raw: bytes) -> Image | None:
    """As an upright JPEG, or None if it cannot be read."""
    argv = python_child("madang.system.image_child", str(MAX_SIDE))
    async with child(argv, cwd=None, env=python_env(), stdin=PIPE, stderr=DEVNULL) as process:
        with suppress(TimeoutError):
            jpeg, _ = await asyncio.wait_for(process.communicate(raw), _SECONDS)
            return None if process.returncode else Image("image/jpeg", base64.b64encode(jpeg).decode())
    return None
