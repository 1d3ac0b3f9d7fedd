"""A strict fake of `signal-cli daemon --http --receive-mode manual`, serving several numbers."""

import base64
import json
import re
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import PurePath

from aiohttp import web

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, Refusal, bad_gateway, cut, require, units, wait_until
from madang.testing.channels.service import Ability, Shared, Shown, Upload

_ADDRESS = {"account", "recipient", "groupId"}
_PARAMETERS = {
    "send": _ADDRESS
    | {"message", "textStyle", "attachments", "quoteTimestamp", "quoteAuthor", "quoteMessage", "voiceNote"},
    "sendTyping": _ADDRESS | {"stop"},
    "sendReaction": _ADDRESS | {"emoji", "targetAuthor", "targetTimestamp"},
    "getAttachment": _ADDRESS | {"id"},
    "listGroups": {"account", "groupId"},
}
_STYLES = ("BOLD", "ITALIC", "SPOILER", "STRIKETHROUGH", "MONOSPACE")


class FakeSignal(LoopbackService):
    """Messages wait while nobody listens. Unlike the real daemon, this sees at once that a listener has gone."""

    channel = "signal"
    abilities: frozenset[Ability] = frozenset(
        {
            "rooms",
            "files_in",
            "files_out",
            "backlog",
            "bad_token",
            "faults",
            "unacknowledged",
            "albums",
            "replies",
            "edits",
            "voice_notes",
            "voice_out",
            "contact",
            "poll",
            "sticker",
            "unknown",
        }
    )

    def __init__(self) -> None:
        super().__init__()
        self.hidden: set[str] = set()  # people who do not share their number
        self.outcomes: dict[str, str] = {}  # by person, where a send to them is not a SUCCESS
        self._accounts: dict[str, str] = {}  # by number
        self._people: dict[str, str] = {}  # by number and by uuid
        self._members: defaultdict[str, set[str]] = defaultdict(set)
        self.waiting: defaultdict[str, deque[str]] = defaultdict(deque)
        self._streams: list[web.Request] = []
        self._chats: defaultdict[tuple[str, str], list[Shown]] = defaultdict(list)
        self._files: dict[str, bytes] = {}
        self._authors: dict[int, str] = {}  # by timestamp
        self._versions: dict[str, str] = {}  # a message's latest edit, which the next one names
        self._time = 0
        self.app.router.add_get("/api/v1/check", self._check)
        self.app.router.add_get("/api/v1/events", self._events)
        self.app.router.add_post("/api/v1/rpc", self._rpc)

    def account(self, name: str) -> Json:
        self._accounts[number := self.person(f"bot {name}")] = name
        return {"account": number, "httpUrl": self.url}

    def bad_account(self) -> Json:
        return {"account": "+15550109999"}

    def person(self, name: str) -> str:
        number = f"+1555010{self.number('person', name):04}"
        self._people |= {number: name, self.uuid(name): name}
        return number

    def uuid(self, name: str) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_OID, name))

    def group(self, room: str) -> str:
        return base64.b64encode(b"\xfb\xff" + room.encode().ljust(30)).decode()

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"groups": {self.group(room): settings}}

    def _tick(self) -> int:
        self._time = max(self._time + 1, int(time.time() * 1000))
        return self._time

    def _known(self, name: str, role: str) -> Json:
        number = self.person(name)
        return {f"{role}Number": None if name in self.hidden else number, f"{role}Uuid": self.uuid(name)}

    def emit(self, account: str, event: Json | str) -> None:
        written = event if isinstance(event, str) else json.dumps({"account": self.person(f"bot {account}"), **event})
        self.waiting[account].append(written)

    def write(self, account: str, person: str, data: Json, room: str | None = None, *, edits: str = "") -> str:
        self._authors[at := self._tick()] = person
        data = {"timestamp": at, "message": None, "expiresInSeconds": 0, "viewOnce": False, **data}
        if room:
            data["groupInfo"] = {"groupId": self.group(room), "groupName": room, "revision": 1, "type": "DELIVER"}
            self._members[self.group(room)].add(person)
        envelope = self._known(person, "source") | {"sourceName": person.title(), "sourceDevice": 1, "timestamp": at}
        content: Json = {"dataMessage": data}
        if edits:
            content = {"editMessage": {"targetSentTimestamp": int(edits), **content}}
        self.emit(account, {"envelope": envelope | {"serverReceivedTimestamp": at, **content}})
        return str(at)

    def attachment(self, file: Upload) -> Json:
        self._files[id := uuid.uuid4().hex + PurePath(file.name).suffix] = file.data
        stored = {"id": id, "contentType": file.media_type, "filename": file.name or None, "size": len(file.data)}
        return stored | ({"filename": None, "isVoiceNote": True} if file.voice else {})

    def mention(self, name: str, start: int) -> Json:
        number = self.person(name)
        return {"name": number, "number": number, "uuid": self.uuid(name), "start": start, "length": 1}

    def quote(self, name: str, message: Shown) -> Json:
        return {"id": int(message.id), "text": message.text, **self._known(name, "author")}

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
        files = [self.attachment(file)] if file else []
        return self.write(account, person, self._words(account, text, mention) | {"attachments": files}, room)

    def _words(self, account: str, text: str, mention: object) -> Json:
        if mention:
            return {"message": f"\ufffc {text}", "mentions": [self.mention(f"bot {account}", 0)]}
        return {"message": text}

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        self.write(
            account, person, self._words(account, text, room) | {"attachments": [*map(self.attachment, files)]}, room
        )

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        quote = self.quote(self._authors[int(to)], Shown(to, ""))
        self.write(account, person, self._words(account, text, room) | {"quote": quote}, room)

    async def edit(self, account: str, person: str, message_id: str, text: str, *, room: str | None = None) -> None:
        target = self._versions.get(message_id, message_id)
        self._versions[message_id] = self.write(account, person, self._words(account, text, room), room, edits=target)

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        card = {"name": {"given": label, "family": None}, "phone": [{"value": "+15550100199", "type": "MOBILE"}]}
        kinds: dict[str, Json] = {
            "contact": {"contacts": [card]},
            "poll": {"pollCreate": {"question": label, "allowMultiple": False, "options": ["Yes", "No"]}},
            "sticker": {"sticker": {"packId": "9acc9e8aba563d26a4994e69263e3b25", "stickerId": 1}},
            "unknown": {"payment": {"note": label, "receipt": "AAAA"}},
        }
        self.write(account, person, kinds[kind], room)

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        return list(self._chats[account, self.group(room) if room else person or ""])

    async def drop_links(self) -> None:
        while self._streams:
            cut(self._streams.pop())

    async def token_refusal(self, request: web.Request) -> web.Response:
        """As for a number that the daemon no longer has."""
        if request.method == "GET":
            return web.Response(status=400)
        error = {"code": -32602, "message": "Specified account does not exist", "data": None}
        return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "error": error})

    async def _check(self, request: web.Request) -> web.Response:
        return web.Response()

    async def _events(self, request: web.Request) -> web.StreamResponse:
        if not (account := self._accounts.get(request.query.get("account", ""))):
            return web.Response(status=400)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        waiting = self.waiting[account]
        await response.prepare(request)
        self._streams.append(request)
        while True:
            await wait_until(lambda: waiting, 0.5)
            if not request.transport or request.transport.is_closing():
                return response
            await response.write(f"event:receive\ndata:{waiting.popleft()}\n\n".encode() if waiting else b":\n")

    async def _rpc(self, request: web.Request) -> web.Response:
        if request.content_type != "application/json":
            self.violations.append("A call must be application/json")
            return web.Response(status=415)
        body = await request.json()
        method = body["method"]
        params = body["params"]
        self.calls.append((method, params))
        if (fault := self.next_fault() if method == "send" else None) == "bad_gateway":
            return bad_gateway()
        try:
            require({"jsonrpc is 2.0": body["jsonrpc"] == "2.0", "Unknown parameter": {*params} <= _PARAMETERS[method]})
            if fault == "rate_limit":
                limited = {"results": [{"type": "RATE_LIMIT_FAILURE", "retryAfterSeconds": 1}], "timestamp": 0}
                raise Refusal(-5, "Failed to send message due to rate limiting", expected=True, response=limited)
            outcome: Json = {"result": self._run(self._accounts[params["account"]], method, params)}
        except (Refusal, KeyError, ValueError) as error:
            refusal = self.refuse(error)
            code = min(refusal.status, -1)
            outcome = {"error": {"code": code, "message": refusal.text, "data": refusal.details or None}}
        answer = {"jsonrpc": "2.0", "id": body["id"], **outcome}
        return cut(request) if fault == "lost_reply" else web.json_response(answer)

    def _run(self, account: str, method: str, params: Json) -> object:
        if method == "getAttachment":
            return {"data": base64.b64encode(self._files[params["id"]]).decode()}
        if method == "listGroups":
            members = {id: self._members[id] for id in params["groupId"] if id in self._members}
            return [
                {"id": id, "members": [{"number": self.person(name), "uuid": self.uuid(name)} for name in names]}
                for id, names in members.items()
            ]
        require({"Give a recipient or a group": ("groupId" in params) != ("recipient" in params)})
        chat = params.get("groupId") or self._people[params["recipient"][0]]
        people = self._members[chat] if "groupId" in params else {chat}
        require({"Group not found": people})
        results = [{"type": self.outcomes.get(name, "SUCCESS")} for name in people]
        sent = {"timestamp": self._tick(), "results": results}
        for time_key, author_key in (("quoteTimestamp", "quoteAuthor"), ("targetTimestamp", "targetAuthor")):
            if time_key in params:
                require({"That is not its author": self._authors[params[time_key]] == self._people[params[author_key]]})
        if method == "send":
            if {"type": "SUCCESS"} not in results:
                raise Refusal(-1, "Failed to send message", expected=True, response=sent)
            self._chats[account, chat].append(message := _read(str(sent["timestamp"]), params))
            self._authors[int(message.id)] = f"bot {account}"
            self.ever_shown.append(message.text)
        return sent


def _read(id: str, params: Json) -> Shown:
    text = params.get("message", "")
    files = []
    for uri in params.get("attachments", ()):
        if not (found := re.fullmatch(r"data:([^;,]+/[^;,]+);filename=([^;,]+);base64,(.+)", uri)):
            raise Refusal(400, "An attachment is a data URI")
        files.append(
            Upload(found[2], found[1], base64.b64decode(found[3], validate=True), params.get("voiceNote", False))
        )
    for start, length, style in (each.split(":") for each in params.get("textStyle", ())):
        inside = int(start) + int(length) <= units(text)
        require({"Invalid style": style in _STYLES, "A style is inside the text": inside})
    require({"Sending empty message is not allowed": text or files, "At most 2,000 bytes": len(text.encode()) <= 2000})
    return Shown(id, text, files=tuple(files))
