"""Passes a channel's webhook on to the gateway that holds the channels, so that any gateway may be called."""

from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web
from yarl import URL

from madang.system.http import Http
from madang.web.server import refuse

_MARK = "X-Madang-Relayed"
_OF_ONE_HOP = {"connection", "content-encoding", "content-length", "expect", "keep-alive", "transfer-encoding"}


async def relay_webhook(
    leader_url: Callable[[], Awaitable[str | None]], request: web.Request
) -> web.StreamResponse | None:
    if _MARK in request.headers or not (leader := await leader_url()):
        return None
    headers = [(name, value) for name, value in request.headers.items() if name.lower() not in _OF_ONE_HOP]
    url = URL(leader.rstrip("/") + request.rel_url.raw_path_qs, encoded=True)
    try:
        async with (
            Http({}) as direct,
            direct().request(
                request.method,
                url,
                data=await request.read(),
                headers=[*headers, (_MARK, "1")],
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=30),
            ) as answer,
        ):
            kept = {name: value for name, value in answer.headers.items() if name.lower() not in _OF_ONE_HOP}
            return web.Response(status=answer.status, body=await answer.read(), headers=kept)
    except (aiohttp.ClientError, TimeoutError):
        return refuse(503, "The gateway that holds the channels did not answer. Send it again shortly.")
