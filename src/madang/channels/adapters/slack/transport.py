"""The two ways in which Slack delivers events. Both acknowledge an event only once it is stored.

slack_sdk's socket client is not used: it handles events concurrently, which loses their order, and it closes a socket
before it opens the next.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

import aiohttp
from aiohttp import WSMsgType, web
from slack_sdk.signature import SignatureVerifier

from madang.channels.adapters.slack import SlackSettings
from madang.channels.adapters.slack.api import CALL_SECONDS, SlackApi
from madang.channels.contract import Account, AccountError, Author, DeliveryError
from madang.core.codec import Json
from madang.core.delivery import TokenRefused
from madang.core.errors import MadangError
from madang.system.network import why_failed

Handler = Callable[[Json], Awaitable[None]]
Socket = aiohttp.ClientWebSocketResponse


async def by_socket(
    account: Account[SlackSettings], api: SlackApi, me: Author, app: str | None, handle: Handler
) -> None:
    """`app` is the id of the bot token's app, if Slack told it."""
    socket = await _connect(account, api)
    try:
        while True:
            reason = await _listen(account, socket, me, app, handle)
            if reason == "link_disabled":
                raise AccountError("Socket Mode is switched off for this app. Switch it on in the app's settings.")
            if reason not in ("warning", "refresh_requested"):
                raise MadangError(f"Slack ended the socket ({reason}).")
            old = socket
            socket = await _connect(account, api)
            await old.close()
    finally:
        await socket.close()


async def _connect(account: Account[SlackSettings], api: SlackApi) -> Socket:
    url = (await api.call("apps.connections.open", account.settings.app_token))["url"]
    try:
        async with asyncio.timeout(CALL_SECONDS):
            return await account.http().ws_connect(url, autoping=False, timeout=aiohttp.ClientWSTimeout(ws_close=1))
    except (aiohttp.ClientError, TimeoutError) as error:
        # The error's own text holds the URL, and the URL a ticket.
        raise MadangError(f"Slack's socket did not open ({why_failed(error)}).") from None


async def _listen(account: Account[SlackSettings], socket: Socket, me: Author, app: str | None, handle: Handler) -> str:
    """Returns why the socket is ending."""
    account.alive()
    while True:
        try:
            frame = await socket.receive(timeout=account.settings.stale_seconds / 5)
        except TimeoutError:
            await socket.ping()
            continue
        if frame.type not in (WSMsgType.TEXT, WSMsgType.PING, WSMsgType.PONG):
            return "the connection closed"
        account.alive()
        if frame.type is WSMsgType.PING:
            await socket.pong(frame.data)
        elif frame.type is WSMsgType.TEXT and frame.data:
            match json.loads(frame.data):
                case {"type": "hello"} as hello:
                    if app and hello.get("connection_info", {}).get("app_id", app) != app:
                        raise AccountError(
                            "appToken and botToken belong to different Slack apps, so this account would hear "
                            "another bot's messages. Take both from one app."
                        )
                    await account.ready(me)
                case {"type": "disconnect"} as notice:
                    return str(notice.get("reason"))
                case {"envelope_id": envelope, "payload": payload}:
                    await handle(payload)
                    await socket.send_json({"envelope_id": envelope})


async def by_http(account: Account[SlackSettings], me: Author, handle: Handler) -> None:
    verifier = SignatureVerifier(account.settings.signing_secret or "")
    refused: asyncio.Future[TokenRefused] = asyncio.Future()

    async def answer(request: web.Request) -> web.Response:
        body = await request.read()
        try:
            if not verifier.is_valid_request(body, dict(request.headers)):
                return web.Response(status=401, text="The signature is wrong or over five minutes old.")
            payload = _parse(body.decode(), request.content_type)
        except (ValueError, TypeError):
            return web.Response(status=400, text="This is not a request from Slack.")
        if payload.get("type") == "url_verification":
            return web.json_response({"challenge": payload.get("challenge")})
        try:
            await handle(payload)
        except DeliveryError as error:
            account.warn(str(error))
            if isinstance(error, TokenRefused) and not refused.done():
                refused.set_result(error)
            return web.Response(status=503)
        return web.Response()

    usual = "/slack/events" if account.id == "default" else f"/slack/events/{account.id}"
    with account.serve(account.settings.webhook_path or usual, answer):
        await account.ready(me)
        raise await refused


def _parse(body: str, content_type: str) -> Json:
    if content_type == "application/json":
        return dict(json.loads(body))
    form = dict(parse_qsl(body))
    return dict(json.loads(form["payload"])) if "payload" in form else form
