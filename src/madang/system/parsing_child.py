"""Has a short-lived child parse what a stranger wrote. The child limits itself: see `limited.py`."""

import asyncio
import json
from functools import lru_cache
from subprocess import DEVNULL, PIPE

from madang.core.codec import Json
from madang.system.children import child, python_child, python_env

_SECONDS = 120
_AT_ONCE = 2  # of each module


@lru_cache(maxsize=8)
def _slots(_: asyncio.AbstractEventLoop, module: str) -> asyncio.Semaphore:
    return asyncio.Semaphore(_AT_ONCE)


async def output_of(module: str, *args: str, data: bytes) -> tuple[bytes, bool]:
    """What the module prints when it is given `data`, and whether it ended well. Raises TimeoutError."""
    slots = _slots(asyncio.get_running_loop(), module)
    async with slots, child(python_child(module, *args), cwd=None, env=python_env(), stdin=PIPE, stderr=DEVNULL) as it:
        printed, _ = await asyncio.wait_for(it.communicate(data), _SECONDS)
        return printed, it.returncode == 0


async def json_of(module: str, *args: str, data: bytes) -> Json | None:
    """None if the child ran out of time or memory."""
    try:
        printed, _ = await output_of(module, *args, data=data)
        answer: Json = await asyncio.to_thread(json.loads, printed)
    except (TimeoutError, ValueError):
        return None
    return answer
