"""Serves an application on a socket, with deadlines for a request's headers, its body and the pause before the next."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from madang.system.connections import TimedConnection, accepting

log = logging.getLogger(__name__)
# A caller's bad request is answered with 400. A traceback for each would let anyone fill the log.
_CALLERS_FAULT = (HttpProcessingError, web.RequestPayloadError, ConnectionError)
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _CALLERS_FAULT)))


@asynccontextmanager
async def serving(app: web.Application, listener: socket.socket, *, shutdown_seconds: float) -> AsyncIterator[None]:
    app.middlewares.insert(0, _timed)
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=shutdown_seconds)
    await runner.setup()
    try:
        assert runner.server
        async with accepting(listener, runner.server, share=1 / 2):
            yield
    finally:
        await runner.cleanup()


@web.middleware
async def _timed(request: web.Request, handler: Handler) -> web.StreamResponse:
    connection = request.transport and request.transport.get_protocol()
    if not isinstance(connection, TimedConnection):  # the caller has gone
        return await handler(request)
    answered = False

    def body_is_whole() -> None:
        if not answered:
            connection.serve()

    if not request.content.is_eof():
        connection.expect_body()
    request.content.on_eof(body_is_whole)
    try:
        return await handler(request)
    finally:
        answered = True
        connection.expect_next()
