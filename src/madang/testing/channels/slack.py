"""A strict Slack on loopback: the Web API, Socket Mode and signed HTTP events, for one workspace with many apps."""

import asyncio
import hashlib
import hmac
import html
import itertools
import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args
from urllib.parse import urlencode

import aiohttp
from aiohttp import WSMsgType, web

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, bad_gateway, cut
from madang.testing.channels.service import Ability, Shared, Shown, Upload
from madang.testing.channels.slack_api import App, SlackRefusal, Workspace, buttons_of
from madang.testing.household import PATIENCE_SECONDS

MAX_SOCKETS = 10
RETRY_SECONDS = (0.1, 1, 3)  # Slack's own are at once, one minute and five


@dataclass(eq=False)
class _Link:
    socket: web.WebSocketResponse
    transport: asyncio.BaseTransport | None
    silent: bool = False
    acks: dict[str, asyncio.Event] = field(default_factory=dict)


class FakeSlack(LoopbackService):
    """A Slack that tests can speak in."""

    channel = "slack"
    abilities: frozenset[Ability] = frozenset(get_args(Ability)) - {
        "unacknowledged",
        "contact",
        "place",
        "poll",
        "sticker",
        "voice_out",
    }

    def __init__(self) -> None:
        super().__init__()
        self.workspace = Workspace(self, self._announce)
        self.links: dict[str, list[_Link]] = {}
        self.connections = self.pongs = 0
        self.mention_first = False  # which twin of a mention is sent first
        self.redirect_files_to = ""  # as Enterprise Grid does, from files.slack.com to files-origin.slack.com
        self.responses: list[Json] = []  # what was posted to a `response_url`
        self._serial = itertools.count(1)
        self.app.router.add_route("*", "/api/{method}", self._api)
        self.app.router.add_get("/link/{app}", self._link)
        self.app.router.add_get("/files/{file}", self._download)
        self.app.router.add_get("/origin/{file}", self._download)
        self.app.router.add_post("/commands/{trigger}", self._respond)
        self.app.router.add_post("/upload/{file}", self._upload)

    async def __aexit__(self, *error: object) -> None:
        await self._tasks.close()
        await self.drop_links()
        await super().__aexit__()

    # Set-up

    def account(self, name: str) -> Json:
        app = self.workspace.app(name)
        return {"botToken": app.bot_token, "appToken": app.app_token, "apiRoot": self.url}

    def bad_account(self) -> Json:
        return {**self.account("revoked"), "botToken": "xoxb-wrong"}

    def person(self, name: str) -> str:
        return self.workspace.user(name)

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"channels": {self.workspace.room(room): settings}}

    # People

    async def say(
        self,
        account: str,
        person: str,
        text: str,
        *,
        room: str | None = None,
        thread: str | None = None,
        mention: bool = False,
        file: Upload | None = None,
    ) -> str:
        space = self.workspace
        app = space.app(account)
        chat = space.room(room) if room else space.direct(app, self.person(person))
        item: Json = {"user": self.person(person), "text": html.escape(text, quote=False)}
        if mention:
            item["text"] = f"<@{app.user}> {item['text']}"
        if file:
            item |= {"subtype": "file_share", "files": [space.keep(file)]}
        return str(space.add(chat, item, thread)["ts"])

    async def forward(self, account: str, person: str, text: str, comment: str = "") -> None:
        space = self.workspace
        user = self.person(person)
        share = {"is_share": True, "is_msg_unfurl": True, "author_name": "Someone", "text": html.escape(text, False)}
        item = {"user": user, "text": html.escape(comment, False), "attachments": [share]}
        space.add(space.direct(space.app(account), user), item)

    def post_item(self, account: str, person: str, item: Json, room: str | None = None) -> Json:
        space = self.workspace
        user = self.person(person)
        return space.add(space.room(room) if room else space.direct(space.app(account), user), {"user": user, **item})

    def _written(self, account: str, text: str, room: str | None) -> str:
        return (f"<@{self.workspace.app(account).user}> " if room else "") + html.escape(text, quote=False)

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        item = {"subtype": "file_share", "files": [self.workspace.keep(file) for file in files]}
        self.post_item(account, person, {**item, "text": self._written(account, text, room)}, room)

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        await self.say(account, person, text, room=room, thread=to, mention=bool(room))

    async def edit(self, account: str, person: str, message_id: str, text: str, *, room: str | None = None) -> None:
        """An edit that adds a mention brings an `app_mention` too, under the first version's `ts`."""
        app = self.workspace.app(account)
        chat, item = self.workspace.locate(message_id)
        before = dict(item)
        stamp = f"{time.time():.6f}"
        item |= {"text": self._written(account, text, room), "edited": {"user": item["user"], "ts": stamp}}
        change = {"type": "message", "subtype": "message_changed", "hidden": True, "channel": chat, "ts": stamp}
        events = [{**change, "message": dict(item), "previous_message": before}]
        if room and app.user not in before["text"]:
            events.append({**item, "channel": chat, "type": "app_mention"})
        for event in events:
            self._deliver(app, "events_api", {"type": "event_callback", "event": event})

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        self.post_item(account, person, {"subtype": "hologram_share", "text": ""}, room)

    async def open_thread(self, account: str, person: str, room: str, text: str) -> str:
        return await self.say(account, person, text, room=room)

    async def press(self, account: str, person: str, message_id: str, label: str) -> None:
        chat, item = self.workspace.locate(message_id)
        button = next(button for button in buttons_of(item) if button["text"]["text"] == label)
        action = {**button, "action_ts": f"{time.time():.6f}"}
        payload = {"user": {"id": self.person(person)}, "channel": {"id": chat}, "message": item, "actions": [action]}
        self._deliver(self.workspace.app(account), "interactive", {"type": "block_actions", **payload})

    async def slash(self, account: str, person: str, text: str, chat: str = "") -> None:
        """It can be typed in any chat, also one that the bot is not in."""
        app = self.workspace.app(account)
        user = self.person(person)
        payload = {
            "command": f"/madang-{account}",
            "text": html.escape(text, False),
            "trigger_id": str(next(self._serial)),
        }
        payload |= {"user_id": user, "channel_id": chat or self.workspace.direct(app, user)}
        payload["response_url"] = f"{self.url}/commands/{payload['trigger_id']}"
        self._deliver(app, "slash_commands", payload)

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        space = self.workspace
        app = self.workspace.app(account)
        chat = space.room(room) if room else space.direct(app, self.person(person or ""))
        return [
            Shown(
                item["ts"],
                html.unescape(re.sub(r"```\n?|[*`\u200b]", "", item["text"])),
                item.get("thread_ts") if item.get("thread_ts") != item["ts"] else None,
                tuple(space.files[file["id"]] for file in item.get("files", ())),
                tuple(button["text"]["text"] for button in buttons_of(item)),
                bool(re.search(r"<!(channel|here|everyone|subteam)", item["text"])),
            )
            for item in space.chats[chat].messages
            if item.get("user") == app.user
        ]

    # Trouble

    async def redeliver(self, account: str, message_id: str) -> None:
        self._announce_to(self.workspace.app(account), *self.workspace.locate(message_id))

    async def drop_links(self) -> None:
        for links in self.links.values():
            while links:
                if transport := links.pop().transport:
                    transport.close()

    async def token_refusal(self, request: web.Request) -> web.Response:
        return web.json_response({"ok": False, "error": "token_revoked"})

    def uninstall(self, account: str) -> None:
        """The socket stays open, and this is the last event on it."""
        self.refusing = True
        self._deliver(self.workspace.app(account), "events_api", {"event": {"type": "app_uninstalled"}})

    async def go_silent(self) -> None:
        for link in itertools.chain(*self.links.values()):
            link.silent = True

    async def disconnect(self, reason: str) -> None:
        for link in list(itertools.chain(*self.links.values())):
            await link.socket.send_json({"type": "disconnect", "reason": reason})

    # Events

    def _announce(self, chat: str, item: Json) -> None:
        for app in self.workspace.apps.values():
            if self.workspace.chats[chat].has(app):
                self._announce_to(app, chat, item)

    def _announce_to(self, app: App, chat: str, item: Json) -> None:
        direct = chat.startswith("D")
        events = [{**item, "channel": chat, "channel_type": "im" if direct else "channel"}]
        if f"<@{app.user}>" in item["text"] and not direct:
            events.insert(0 if self.mention_first else 1, {**item, "channel": chat, "type": "app_mention"})
        for event in events:
            payload = {"type": "event_callback", "event_id": f"Ev{next(self._serial)}", "event": event}
            self._deliver(app, "events_api", payload)

    def _deliver(self, app: App, kind: str, payload: Json) -> None:
        self._tasks.start(self._send_event(app, kind, payload), "slack event")

    async def _send_event(self, app: App, kind: str, payload: Json) -> None:
        """An event goes to one socket. With none open it is lost; without an acknowledgement it is sent again."""
        for attempt, pause in enumerate(RETRY_SECONDS):
            if not (links := self.links.get(app.name)) or links[0].silent:
                return
            link = links[0]
            envelope = f"env-{next(self._serial)}"
            link.acks[envelope] = asyncio.Event()
            frame = {"envelope_id": envelope, "type": kind, "payload": payload, "retry_attempt": attempt}
            with suppress(TimeoutError, ConnectionError):
                await link.socket.send_json(frame)
                await asyncio.wait_for(link.acks[envelope].wait(), 3)
                return
            await asyncio.sleep(pause)

    async def _link(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(autoping=False)
        try:
            await socket.prepare(request)
        except ConnectionError:  # the gateway was killed in mid-handshake
            return web.Response()
        links = self.links.setdefault(request.match_info["app"], [])
        link = _Link(socket, request.transport)
        links.append(link)
        self.connections += 1
        try:
            if len(links) > MAX_SOCKETS:
                self.violations.append("too_many_websockets")
            about = {"app_id": f"A{request.match_info['app']}"}
            await socket.send_json({"type": "hello", "num_connections": len(links), "connection_info": about})
            async for frame in socket:
                if frame.type is WSMsgType.PING and not link.silent:
                    await socket.pong(frame.data)
                    self.pongs += 1
                elif frame.type is WSMsgType.TEXT:
                    link.acks.pop(frame.json()["envelope_id"], asyncio.Event()).set()
        except ConnectionError:
            pass
        finally:
            if link in links:
                links.remove(link)
        return socket

    # HTTP

    async def _api(self, request: web.Request) -> web.StreamResponse:
        method = request.match_info["method"]
        arguments: dict[str, Any] = dict(request.query)
        if request.content_type != "application/json":
            arguments |= await request.post()
        elif method.startswith("chat."):
            arguments |= await request.json()
        fault = self.next_fault() if method == "chat.postMessage" else None
        if fault == "rate_limit":
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "1"})
        if fault == "bad_gateway":
            return bad_gateway()
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            answer = {"ok": True, **self.workspace.call(method, token, arguments)}
        except SlackRefusal as refusal:
            answer = {"ok": False, "error": str(refusal)}
        return cut(request) if fault == "lost_reply" else web.json_response(answer)

    async def _respond(self, request: web.Request) -> web.Response:
        self.responses.append(await request.json())
        return web.Response(text="ok")

    async def _download(self, request: web.Request) -> web.Response:
        if self.redirect_files_to and request.path.startswith("/files/"):
            raise web.HTTPFound(f"{self.redirect_files_to}/origin/{request.match_info['file']}")
        tokens = {f"Bearer {app.bot_token}" for app in self.workspace.apps.values()}
        if request.headers.get("Authorization") not in tokens:
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        file = self.workspace.files[request.match_info["file"]]
        return web.Response(body=file.data, content_type=file.media_type)

    async def _upload(self, request: web.Request) -> web.Response:
        name = request.match_info["file"]
        self.workspace.files[name] = Upload(self.workspace.files[name].name, "", await request.read())
        return web.Response(text="OK")


class FakeSlackOverHttp(FakeSlack):
    """The same workspace, with apps that take signed HTTP events.

    Slack's 3 s deadline is not enforced: a busy test machine would miss it, and a later event would overtake the retry.
    """

    abilities = FakeSlack.abilities - {"link"}

    def __init__(self) -> None:
        super().__init__()
        self._one_at_a_time = asyncio.Lock()

    def account(self, name: str) -> Json:
        keys = {"mode": "http", "signingSecret": f"signing-{name}", "botToken": self.workspace.app(name).bot_token}
        return {**keys, "apiRoot": self.url}

    async def _send_event(self, app: App, kind: str, payload: Json) -> None:
        for pause in RETRY_SECONDS:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._one_at_a_time:
                    if not self.gateway_url or (await self.post(app.name, payload, kind))[0] == 200:
                        return
            await asyncio.sleep(pause)

    async def post(
        self, account: str, payload: Json, kind: str = "events_api", *, secret: str = "", age: int = 0
    ) -> tuple[int, str]:
        body = json.dumps(payload)
        media_type = "application/json"
        if kind != "events_api":
            body = urlencode({"payload": body} if kind == "interactive" else payload)
            media_type = "application/x-www-form-urlencoded"
        stamp = str(int(time.time()) - age)
        digest = hmac.new((secret or f"signing-{account}").encode(), f"v0:{stamp}:{body}".encode(), hashlib.sha256)
        headers = {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": f"v0={digest.hexdigest()}"}
        url = f"{self.gateway_url}/slack/events" + ("" if account == "default" else f"/{account}")
        timeout = aiohttp.ClientTimeout(total=PATIENCE_SECONDS)
        async with aiohttp.request(
            "POST", url, data=body, headers={**headers, "Content-Type": media_type}, timeout=timeout
        ) as response:
            return response.status, await response.text()
