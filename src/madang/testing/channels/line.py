"""A strict fake of LINE's Messaging API: single-use reply tokens, retry keys and a monthly allowance of pushes."""

import base64
import hmac
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from madang.core.codec import Json
from madang.testing.channels.loopback import Refusal, bad_gateway, cut, links_in, require, units
from madang.testing.channels.service import Ability, Shared, Shown, Upload
from madang.testing.channels.webhooks import WebhookService


class FakeLine(WebhookService):
    """A LINE that tests can speak in."""

    channel = "line"
    abilities: frozenset[Ability] = frozenset(
        {
            "rooms",
            "files_in",
            "buttons",
            "redelivery",
            "bad_token",
            "faults",
            "link_previews",
            "exactly_once",
            "albums",
            "replies",
            "edits",
            "voice_notes",
            "place",
            "sticker",
            "unknown",
        }
    )

    def __init__(self) -> None:
        super().__init__()
        self.reply_seconds = 60.0
        self.pushes_left = 200
        self._accounts: set[str] = set()
        self._names: dict[str, str] = {}
        self._members: set[tuple[str, str]] = set()
        self._tokens: dict[str, tuple[str, str, float]] = {}  # the account, the chat and the end of its life
        self._retry_keys: dict[str, tuple[Json, Json]] = {}  # the accepted request, and its response
        self._quote_tokens: dict[str, str] = {}  # the chat of each
        self._content: dict[str, bytes] = {}
        self._buttons: dict[tuple[str, str], str] = {}
        self.app.middlewares.append(self._api)
        self.app.router.add_get("/v2/bot/info", self._info)
        self.app.router.add_get("/v2/bot/profile/{user}", self._profile)
        self.app.router.add_get("/v2/bot/group/{group}/member/{user}", self._profile)
        self.app.router.add_get("/v2/bot/message/{id}/content", self._file)
        self.app.router.add_post("/v2/bot/message/{way:reply|push}", self._send)
        self.app.router.add_post("/v2/bot/chat/loading/start", self._loading)

    def account(self, name: str) -> Json:
        self._accounts.add(name)
        return {"channelAccessToken": f"token-of-{name}", "channelSecret": f"secret-of-{name}", "apiRoot": self.url}

    def bad_account(self) -> Json:
        return {"channelAccessToken": "a-revoked-token"}

    def person(self, name: str) -> str:
        self._names[id := f"U{self.number('person', name):a>32x}"] = name
        return id

    def chat_id(self, person: str | None, room: str | None) -> str:
        return f"C{self.number('room', room):b>32x}" if room else self.person(person or "")

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"groups": {self.chat_id(None, room): settings}}

    def signed(self, account: str, raw: bytes) -> dict[str, str]:
        digest = hmac.new(f"secret-of-{account}".encode(), raw, "sha256").digest()
        return {"x-line-signature": base64.b64encode(digest).decode()}

    def event(self, account: str, person: str, content: Json, room: str | None = None, ago: float = 0) -> Json:
        chat = self.chat_id(person, room)
        token = uuid.uuid4().hex
        quote = uuid.uuid4().hex
        self._tokens[token] = account, chat, time.time() - ago + self.reply_seconds
        self._quote_tokens[quote] = chat
        self._members.add((chat, self.person(person)))
        source = {"type": "group", "groupId": chat} if room else {"type": "user"}
        return {
            "type": "message",
            "mode": "active",
            "timestamp": int((time.time() - ago) * 1000),
            "source": source | {"userId": self.person(person)},
            "webhookEventId": uuid.uuid4().hex[:26].upper(),
            "deliveryContext": {"isRedelivery": False},
            "replyToken": token,
            "message": {"id": _new_id(), "quoteToken": quote, **content},
        }

    def webhook(self, account: str, *events: Json) -> Json:
        return {"destination": self.person(f"bot {account}"), "events": list(events)}

    async def write(self, account: str, person: str, content: Json, room: str | None = None, ago: float = 0) -> str:
        event = self.event(account, person, content, room, ago)
        await self.deliver(account, event["message"]["id"], self.webhook(account, event))
        return str(event["message"]["id"])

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
        """A file has no caption on LINE, so it is a message of its own before the text."""
        id = await self.write(account, person, self.stored(file), room) if file else ""
        return id if file and not text else await self.write(account, person, self._text(account, text, mention), room)

    def stored(self, file: Upload) -> Json:
        """A message's content for this file."""
        self._content[id := _new_id()] = file.data
        if file.voice:
            return {"id": id, "type": "audio", "duration": 1000, "contentProvider": {"type": "line"}}
        if "image/" in file.media_type:
            return {"id": id, "type": "image", "contentProvider": {"type": "line"}}
        return {"id": id, "type": "file", "fileName": file.name, "fileSize": len(file.data)}

    def _text(self, account: str, text: str, mention: bool) -> Json:
        if not mention:
            return {"type": "text", "text": text}
        name = f"@🤖{account}"
        bot = {"type": "user", "index": 0, "length": units(name), "userId": self.person(f"bot {account}")}
        return {"type": "text", "text": f"{name} {text}", "mention": {"mentionees": [bot | {"isSelf": True}]}}

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        """LINE promises no order for the pictures of a set, so here the last comes first."""
        about = {"id": uuid.uuid4().hex.upper(), "total": len(files)}
        parts = [self.stored(file) | {"imageSet": about | {"index": n}} for n, file in enumerate(files, 1)]
        contents = [*reversed(parts), *([self._text(account, text, bool(room))] if text else ())]
        events = [self.event(account, person, content, room) for content in contents]
        await self.deliver(account, events[0]["message"]["id"], self.webhook(account, *events))

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        await self.write(account, person, self._text(account, text, bool(room)) | {"quotedMessageId": to}, room)

    async def edit(self, account: str, person: str, message_id: str, text: str, *, room: str | None = None) -> None:
        assert room, "A message to an Official Account can be edited only in a group."
        event = self.event(account, person, self._text(account, text, True) | {"id": message_id}, room)
        await self.deliver(account, event["webhookEventId"], self.webhook(account, event | {"type": "messageEdited"}))

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        contents: dict[Shared, Json] = {
            "place": {"type": "location", "title": label, "latitude": 37.5, "longitude": 127.0},
            "sticker": {"type": "sticker", "packageId": "1", "stickerId": "1", "keywords": [label]},
            "unknown": {"type": "hologram", "title": label},
        }
        await self.write(account, person, contents[kind], room)

    async def press(self, account: str, person: str, message_id: str, label: str) -> None:
        await self.say(account, person, self._buttons[message_id, label])

    @web.middleware
    async def _api(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            if _account_of(request) not in self._accounts:
                raise Refusal(401, "Authentication failed. Confirm that the access token is valid.", expected=True)
            stray_key = "X-Line-Retry-Key" in request.headers and not request.path.endswith("/push")
            require({"No such path": not request.match_info.http_exception, "No retry key here": not stray_key})
            return await handler(request)
        except (Refusal, KeyError, ValueError) as error:
            refusal = self.refuse(error)
            return web.json_response({"message": refusal.text, **refusal.details}, status=refusal.status)

    async def _info(self, request: web.Request) -> web.Response:
        name = _account_of(request)
        return web.json_response({"userId": self.person(f"bot {name}"), "basicId": f"@{name}", "displayName": name})

    async def _profile(self, request: web.Request) -> web.Response:
        user = request.match_info["user"]
        if (request.match_info.get("group", user), user) not in self._members:
            raise Refusal(404, "Not found", expected=True)
        return web.json_response({"userId": user, "displayName": self._names[user].title()})

    async def _file(self, request: web.Request) -> web.Response:
        return web.Response(body=self._content[request.match_info["id"]])

    async def _loading(self, request: web.Request) -> web.Response:
        body = await request.json()
        require({"Only users": body["chatId"] in self._names, "5 to 60 s": body["loadingSeconds"] in range(5, 61, 5)})
        return web.json_response({}, status=202)

    async def _send(self, request: web.Request) -> web.Response:
        body = await request.json()
        account = _account_of(request)
        way = request.match_info["way"]
        self.calls.append((way, body))
        if (fault := self.next_fault()) == "bad_gateway":
            return bad_gateway()
        if fault == "rate_limit":
            raise Refusal(429, "The API rate limit has been exceeded. Try again later.", expected=True)
        key = request.headers["X-Line-Retry-Key"] if way == "push" else ""
        chat = self._pushed_to(key, body) if key else self._replied_to(account, body["replyToken"])
        require({"1 to 5 messages": 0 < len(body["messages"]) <= 5})
        messages = [self._read(chat, each) for each in body["messages"]]
        for message in messages:
            self.show(account, chat, message)
        sent = {"sentMessages": [{"id": each.id, "quoteToken": uuid.uuid4().hex} for each in messages]}
        self._retry_keys[key] = body, sent
        return cut(request) if fault else web.json_response(sent)

    def _replied_to(self, account: str, token: str) -> str:
        owner, chat, until = self._tokens.pop(token, ("", "", 0))
        if owner != account or time.time() > until:
            raise Refusal(400, "Invalid reply token", expected=True)
        return chat

    def _pushed_to(self, key: str, body: Json) -> str:
        require({"The retry key is a UUID": str(uuid.UUID(key)) == key})
        if earlier := self._retry_keys.get(key):
            require({"A retry has the same content": earlier[0] == body})
            raise Refusal(409, "The retry key is already accepted", expected=True, **earlier[1])
        if self.pushes_left <= 0:
            raise Refusal(429, "You have reached your monthly limit.", expected=True)
        self.pushes_left -= 1
        return str(body["to"])

    def _read(self, chat: str, message: Json) -> Shown:
        is_card = message["type"] == "template"
        text = _card_text(message) if is_card else message["text"]
        id = _new_id()
        actions = [item["action"] for item in message.get("quickReply", {}).get("items", ())]
        rules = {
            "Text is 1 to 5,000 UTF-16 units": text.strip() and units(text) <= 5000,
            "The type is known": is_card or message["type"] == "text",
            "At most 13 quick replies": len(actions) <= 13,
            "Labels are 1 to 20 characters": all(0 < len(each["label"]) <= 20 for each in actions),
            "An action's text is at most 300": all(len(each["text"]) <= 300 for each in actions),
            "A quote is from this chat": "quoteToken" not in message
            or self._quote_tokens[message["quoteToken"]] == chat,
        }
        require(rules)
        self.previewed += [] if is_card else links_in(text)
        self._buttons |= {(id, each["label"]): each["text"] for each in actions}
        return Shown(id, text, buttons=tuple(each["label"] for each in actions))


def _card_text(message: Json) -> str:
    card = message["template"]
    rules = {
        "altText is 1 to 400 characters": 0 < len(message["altText"]) <= 400,
        "A buttons template has 1 to 160 characters": card["type"] == "buttons" and 0 < len(card["text"]) <= 160,
        "1 to 4 actions": 0 < len(card["actions"]) <= 4,
        "Labels are 1 to 20 characters": all(0 < len(each["label"]) <= 20 for each in card["actions"]),
        "Invalid action URI": all(re.fullmatch(r"https?://[!-~]{1,992}", each["uri"]) for each in card["actions"]),
        "A template cannot quote": "quoteToken" not in message,
    }
    require(rules)
    return str(card["text"])


def _account_of(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer token-of-")


def _new_id() -> str:
    return str(uuid.uuid4().int >> 68)
