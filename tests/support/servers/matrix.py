"""People on a real Synapse. The gateway reaches it through a proxy, which records its posts and can spoil them."""

import asyncio
import http.client
import json
import re
import uuid
from collections.abc import Sequence
from contextlib import closing
from typing import Any, get_args
from urllib.parse import quote

from aiohttp import web
from yarl import URL

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, bad_gateway, cut, links_in
from madang.testing.channels.service import Ability, Shown, Upload
from madang.testing.household import eventually
from tests.support.servers.synapse import SERVER_NAME, Synapse

PASSWORD = "matrix-password-0123456789"


class MatrixService(LoopbackService):
    """A homeserver, and people who talk on it."""

    channel = "matrix"
    abilities: frozenset[Ability] = frozenset(get_args(Ability)) - {
        "buttons",
        "unacknowledged",
        "contact",
        "forward_comments",
    }

    def __init__(self, server: Synapse) -> None:
        super().__init__()
        self.server = server
        self._suffix = uuid.uuid4().hex[:6]
        self.logins: dict[str, Json] = {}
        self._rooms: dict[str, str] = {}
        self._members: set[tuple[str, str]] = set()
        self._polls: dict[asyncio.Task[Any] | None, web.Request] = {}
        self._silent: set[asyncio.Task[Any] | None] = set()
        self._first_token = self._rewind = ""
        self._writes = 0
        self._views: dict[tuple[str, str], tuple[int, list[Shown]]] = {}
        self.app.router.add_route("*", "/{path:.*}", self._pass_on)

    async def _pass_on(self, request: web.Request) -> web.Response:
        url = URL(self.server.url + request.raw_path, encoded=True)
        body = await request.read()
        posting = "/send/" in request.path
        task = asyncio.current_task()
        fault = self.next_fault() if posting else None
        if fault == "bad_gateway":
            return bad_gateway()
        if fault == "rate_limit":
            return web.json_response({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 100}, status=429)
        if request.path.endswith("/sync"):
            self._polls[task] = request
            self._first_token = self._first_token or request.query.get("since", "")
            url = url.update_query(since=self._rewind) if self._rewind else url
            self._rewind = ""
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        try:
            async with self.http.request(request.method, url, data=body or None, headers=headers) as response:
                answer = await response.read()
            if task in self._silent:
                await asyncio.Future()
        finally:
            self._polls.pop(task, None)
            self._writes += posting or "/redact/" in request.path
        if posting:
            content = json.loads(body)
            self.ever_shown.append(content.get("m.new_content", content).get("body", ""))
            self.previewed += [*_previewed(content), *_previewed(content.get("m.new_content", {}))]
        if response.status in (400, 413) or b"M_UNRECOGNIZED" in answer:
            self.violations.append(f"{request.method} {request.path}: {answer!r}")
        if fault == "lost_reply":
            return cut(request)
        return web.Response(status=response.status, body=answer, content_type=response.content_type)

    async def token_refusal(self, request: web.Request) -> web.Response:
        return web.json_response({"errcode": "M_UNKNOWN_TOKEN", "error": "Invalid access token passed."}, status=401)

    def call(self, who: str, method: str, path: str, body: Json | bytes | None = None, api: str = "client/v3") -> Any:
        """It blocks, because the suite names accounts and rooms outside any coroutine."""
        headers = {"Authorization": f"Bearer {self.login(who)['access_token']}"} if who else {}
        with closing(http.client.HTTPConnection(self.server.url.removeprefix("http://"), timeout=90)) as connection:
            data = json.dumps(body).encode() if isinstance(body, dict) else body
            connection.request(method, f"/_matrix/{api}/{quote(path, safe='/?=&')}", data, headers)
            response = connection.getresponse()
            answer = response.read()
        assert response.status == 200, answer
        return answer if "download" in path else json.loads(answer)

    def login(self, name: str) -> Json:
        if name not in self.logins:
            user = {"username": f"{name}-{self._suffix}", "password": PASSWORD, "auth": {"type": "m.login.dummy"}}
            self.logins[name] = self.call("", "POST", "register", user)
        return self.logins[name]

    def account(self, name: str) -> Json:
        return {"homeserver": self.url, "accessToken": self.login(name)["access_token"], "encryption": False}

    def bad_account(self) -> Json:
        return {"accessToken": "syt_not_a_token_0123456789"}

    def person(self, name: str) -> str:
        return f"@{name}-{self._suffix}:{SERVER_NAME}"

    def room(self, name: str) -> str:
        if name not in self._rooms:
            self._rooms[name] = self.call("bob", "POST", "createRoom", {"name": name, "preset": "public_chat"})[
                "room_id"
            ]
        return self._rooms[name]

    def direct(self, account: str, person: str, **more: object) -> str:
        """The person opens it, and the bot has to accept."""
        if (name := f"{account} {person}") not in self._rooms:
            request = {"is_direct": True, "preset": "trusted_private_chat", "invite": [self.person(account)], **more}
            self._rooms[name] = self.call(person, "POST", "createRoom", request)["room_id"]
        return self._rooms[name]

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"groups": {self.room(room): settings}}

    def join(self, room: str, *names: str) -> None:
        for name in names:
            if (room, name) not in self._members:
                self._members.add((room, name))
                self.call(name, "POST", f"rooms/{room}/join", {})

    def post(self, person: str, room: str, content: Json, kind: str = "m.room.message") -> str:
        return str(self.call(person, "PUT", f"rooms/{room}/send/{kind}/{uuid.uuid4().hex}", content)["event_id"])

    async def joined(self, account: str, room: str) -> None:
        await eventually(lambda: room in self.call(account, "GET", "joined_rooms")["joined_rooms"], pause=0.1)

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
        content = self._words(account, text, mention) | (self._file(person, file) if file else {})
        if thread:
            content["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread}
        return self.post(person, self._chat(account, person, room), content)

    def _chat(self, account: str, person: str, room: str | None) -> str:
        if not room:
            return self.direct(account, person)
        self.join(self.room(room), account, person)
        return self.room(room)

    def _words(self, account: str, text: str, mention: object) -> Json:
        called = {"body": f"{account}-{self._suffix}: {text}", "m.mentions": {"user_ids": [self.person(account)]}}
        return {"msgtype": "m.text", "body": text, "m.mentions": {}} | (called if mention else {})

    def _file(self, person: str, file: Upload) -> Json:
        url = self.call(person, "POST", "upload", file.data, api="media/v3")["content_uri"]
        kind = "m.image" if file.media_type.startswith("image/") else "m.file"
        content = {"msgtype": kind, "filename": file.name, "url": url, "info": {"mimetype": file.media_type}}
        return content | ({"msgtype": "m.audio", "org.matrix.msc3245.voice": {}} if file.voice else {})

    async def album(self, account, person, text, files, *, room=None) -> None:
        """As Element does: an event for each picture, and then the words."""
        chat = self._chat(account, person, room)
        pictures = [{"body": file.name, **self._file(person, file)} for file in files]
        for content in (*pictures, self._words(account, text, room)):
            self.post(person, chat, content)

    async def reply(self, account, person, text, to, *, room=None) -> None:
        relation = {"m.relates_to": {"m.in_reply_to": {"event_id": to}}}
        self.post(person, self._chat(account, person, room), self._words(account, text, room) | relation)

    async def edit(self, account, person, message_id, text, *, room=None) -> None:
        change = {
            "m.new_content": self._words(account, text, room),
            "m.relates_to": {"rel_type": "m.replace", "event_id": message_id},
        }
        self.post(person, self._chat(account, person, room), self._words(account, f"* {text}", room) | change)

    async def share(self, account, person, kind, label, *, room=None) -> None:
        poll = "org.matrix.msc3381.poll.start"
        text = "org.matrix.msc1767.text"
        content, event_type = {
            "place": ({"msgtype": "m.location", "body": label, "geo_uri": "geo:37.5665,126.978"}, "m.room.message"),
            "poll": ({poll: {"question": {text: label}, "answers": [{"id": "1", text: "Yes"}]}}, poll),
            "sticker": ({"body": label, "info": {}, "url": "mxc://example.org/sticker"}, "m.sticker"),
            "unknown": ({"msgtype": "org.example.hologram", "body": ""}, "m.room.message"),
        }[kind]
        self.post(person, self._chat(account, person, room), content, event_type)

    async def forward(self, account: str, person: str, text: str) -> None:
        origin = {"event_id": "$elsewhere", "room_id": "!elsewhere:example.org", "origin_server_ts": 1}
        content = {"msgtype": "m.text", "body": text, "com.famedly.app.forwarded": origin}  # MSC2723
        self.post(person, self.direct(account, person), content)

    async def open_thread(self, account: str, person: str, room: str, text: str) -> str:
        return await self.say(account, person, text, room=room)

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        id = self.room(room) if room else self.direct(account, person or "")
        writes, view = self._views.get((account, id), (0, []))
        if writes != self._writes:
            events = self.call(person or "bob", "GET", f"rooms/{id}/messages?dir=b&limit=300")["chunk"]
            own = (e for e in reversed(events) if e["sender"] == self.person(account) and e["content"].get("msgtype"))
            self._views[account, id] = self._writes, (view := self._as_shown(account, list(own)))
        return view

    def _as_shown(self, account: str, events: list[Json]) -> list[Shown]:
        shown: dict[str, Shown] = {}
        for event in events:
            id = event["event_id"]
            content = event["content"]
            relation = content.get("m.relates_to", {})
            thread = relation["event_id"] if relation.get("rel_type") == "m.thread" else None
            if relation.get("rel_type") == "m.replace":
                if (id := relation["event_id"]) not in shown:
                    continue
                content = content["m.new_content"]
                thread = shown[id].thread
            files = []
            if "url" in content:
                data = self.call(account, "GET", f"media/download/{content['url'][6:]}", api="client/v1")
                files.append(
                    Upload(content["body"], content["info"]["mimetype"], data, "org.matrix.msc3245.voice" in content)
                )
            pings = content["m.mentions"].get("room", False) if "m.mentions" in content else "@room" in content["body"]
            shown[id] = Shown(id, "" if files else content["body"], thread, tuple(files), pings_everyone=pings)
        return list(shown.values())

    async def redeliver(self, account: str, message_id: str) -> None:
        self._rewind = self._first_token
        await self.drop_links()

    async def drop_links(self) -> None:
        for request in self._polls.values():
            cut(request)

    async def go_silent(self) -> None:
        await eventually(lambda: self._polls)
        self._silent |= self._polls.keys()


def _previewed(content: Json) -> list[str]:
    """Element asks the homeserver about each link outside code and quotations. Other clients go by MSC4095."""
    shown = content.get("formatted_body") or content.get("body", "")
    links = links_in(re.sub(r"<(code|blockquote)\b.*?</\1>", "", shown, flags=re.DOTALL))
    return links if content.get("com.beeper.linkpreviews") == [] else links + links_in(content.get("body", ""))
