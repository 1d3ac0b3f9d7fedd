"""What the dashboard's API works with, and how it reads a query."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.core.masking import Mask
from madang.core.values import frozen
from madang.runtime import Runtime
from madang.store import Store
from madang.tools.approvals import Approvals


@frozen
class Sources:
    config: LiveConfig
    store: Store
    clock: Clock
    runtime: Runtime
    approvals: Approvals
    mask: Mask
    status: Callable[[], Awaitable[Json]]


def number(request: web.Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query.get(name) or str(default)
    if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
        raise MadangError(f"`{name}` is a whole number from {least} to {most}.")
    return int(text)
