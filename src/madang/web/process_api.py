"""The routes about the process itself: its readiness, stopping it, and its config."""

import asyncio
from contextlib import suppress

from aiohttp import web

from madang.config.live import LiveConfig
from madang.config.running import last_good
from madang.core.errors import StorageError
from madang.store import Store, repair_failure
from madang.system.http import same_secret
from madang.web.server import RefusedError, reply

_READY_SECONDS = 5


async def ready(store: Store, leaving: asyncio.Event, _: web.Request) -> web.Response:
    if leaving.is_set():
        return reply({"ok": False, "reason": "stopping"}, 503)
    with suppress(StorageError, TimeoutError):
        incidents = await asyncio.wait_for(store.incidents.open(), _READY_SECONDS)
        if repair_failure(store) or any(incident.kind == "damaged" for incident in incidents):
            return reply({"ok": False, "reason": "database damaged"}, 503)
        return reply({"ok": True})
    return reply({"ok": False, "reason": "database"}, 503)


async def leave(leaving: asyncio.Event, _: web.Request) -> web.Response:
    """For `madang gateway stop`, and for a gateway that is starting and asks a command for the state."""
    leaving.set()
    return reply({"ok": True})


async def lend_config(config: LiveConfig, local_token: str, request: web.Request) -> web.Response:
    # The files hold every secret. Only whoever can read the state folder, and so those files, has this token.
    if not same_secret(request.headers.get("Authorization", ""), f"Bearer {local_token}"):
        raise RefusedError(403, "Only a `madang` command on the gateway's machine may ask for this.")
    return reply(last_good.lent(config.current))
