"""Readiness, and metrics and traces if the config asks for them."""

import asyncio
import logging
from contextlib import suppress

from aiohttp import web

from madang.app import telemetry
from madang.app.parts import Parts
from madang.core.errors import StorageError
from madang.store import repair_failure
from madang.web.server import reply

log = logging.getLogger(__name__)
_READY_SECONDS = 5


def install(parts: Parts) -> None:
    async def ready(_: web.Request) -> web.Response:
        if parts.leave.is_set():
            return reply({"ok": False, "reason": "stopping"}, 503)
        with suppress(StorageError, TimeoutError):
            incidents = await asyncio.wait_for(parts.store.incidents.open(), _READY_SECONDS)
            if repair_failure(parts.store) or any(incident.kind == "damaged" for incident in incidents):
                return reply({"ok": False, "reason": "database damaged"}, 503)
            return reply({"ok": True})
        return reply({"ok": False, "reason": "database"}, 503)

    parts.open_routes.append(web.get("/readyz", ready))
    for extra in telemetry.wanted(parts.config.current):
        if problem := telemetry.lack(extra):  # people's messages matter more than watching them
            log.error("%s", problem)
        elif extra == "otel":
            from madang.app.telemetry.traces import add_traces

            add_traces(parts)
        elif parts.role == "gateway":
            from madang.app.telemetry.metrics import add_metrics

            add_metrics(parts)
