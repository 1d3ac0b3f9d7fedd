"""The REST side of the fake Discord: its routes, limits and errors."""

import base64
import inspect
import json
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from aiohttp import web

from madang.core.codec import Json
from madang.testing.channels.discord_gateway import GUILD, FakeDiscordBot, FakeDiscordGateway
from madang.testing.channels.loopback import Refusal, bad_gateway, cut, links_in, units
from madang.testing.channels.service import Upload

_EPOCH_MS = 1_420_070_400_000
VOICE_FLAG = 1 << 13
_SUPPRESS_EMBEDS = 1 << 2


@dataclass(frozen=True, slots=True)
class RestCall:
    """One request to the fake REST API."""

    bot: FakeDiscordBot
    ids: dict[str, str]
    body: Json  # with the query's parameters
    request: web.Request


Handler = Callable[[RestCall], object]  # may be async


class RestApi(FakeDiscordGateway):
    """The fake Discord's REST routes."""

    def __init__(self) -> None:
        super().__init__()
        self.users: dict[str, Json] = {}
        self.messages: defaultdict[str, dict[str, Json]] = defaultdict(dict)  # by channel, then id
        self.files: dict[str, Upload] = {}
        self.hidden: set[str] = set()  # channels that no bot may read
        self.thread_members: set[tuple[str, str]] = set()
        self.unanswered_presses: set[str] = set()
        self._nonces: dict[tuple[str, str], Json] = {}
        self._last_id = 0
        self.app.router.add_get("/cdn/{id}", self._cdn)
        for route, handler in self._routes().items():
            method, path = route.split()
            self.app.router.add_route(method, f"/api/v10{path}", self._guarded(handler))

    def _routes(self) -> dict[str, Handler]:
        return {
            "GET /users/@me": lambda call: call.bot.user,
            "GET /oauth2/applications/@me": _application,
            "GET /gateway/bot": self._gateway,
            "GET /users/@me/guilds": lambda _: [{"id": GUILD, "name": "home"}],
            "POST /users/@me/channels": lambda call: self.direct(call.bot, call.body["recipient_id"]),
            "GET /guilds/{guild}/channels": lambda _: self.listed(0),
            "GET /guilds/{guild}/threads/active": lambda _: {"threads": self.listed(11, 12), "members": []},
            "GET /guilds/{guild}/members/{user}": self._member,
            "GET /channels/{channel}": self._channel,
            "GET /channels/{channel}/thread-members/{user}": self._thread_member,
            "POST /channels/{channel}/typing": lambda call: self._channel(call) and None,
            "GET /channels/{channel}/messages": self._history,
            "POST /channels/{channel}/messages": self._post,
            "GET /channels/{channel}/messages/{message}": self._message,
            "PATCH /channels/{channel}/messages/{message}": self._edit,
            "DELETE /channels/{channel}/messages/{message}": self._delete,
            "PUT /channels/{channel}/messages/{message}/reactions/{emoji}/@me": self._react,
            "POST /interactions/{id}/{token}/callback": lambda call: self.unanswered_presses.discard(call.ids["id"]),
        }

    def _guarded(self, handler: Handler) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def guarded(request: web.Request) -> web.Response:
            body = await _body(request)
            resource = request.match_info.route.resource
            name = f"{request.method} {resource.canonical.removeprefix('/api/v10') if resource else ''}"
            self.calls.append((name, body | dict(request.match_info)))
            try:
                if not (bot := self.bots.get(request.headers.get("Authorization", "").removeprefix("Bot "))):
                    raise Refusal(401, "401: Unauthorized", expected=True, code=0)
                result = handler(RestCall(bot, dict(request.match_info), body, request))
                result = await result if inspect.isawaitable(result) else result
            except Refusal as refusal:
                self.refuse(refusal, name)
                return _json({"message": refusal.text, **refusal.details}, refusal.status)
            if isinstance(result, web.Response):
                return result
            return web.Response(status=204) if result is None else _json(result)

        return guarded

    def new_id(self, at: float | None = None) -> str:
        number = int((at or time.time()) * 1000 - _EPOCH_MS) << 22
        if at is None:
            number = self._last_id = max(number, self._last_id + 1)
        return str(number)

    def direct(self, bot: FakeDiscordBot, person: str) -> Json:
        if person not in self.users:
            raise Refusal(400, "Invalid Recipient(s)", expected=True, code=50033)
        number = str(500_000_000_000_000_000 + self.number("direct", f"{bot.user['id']}:{person}"))
        channel = {"id": number, "type": 1, "recipients": [self.users[person]], "bot": bot.user["id"]}
        return self.channels.setdefault(number, channel)

    async def publish(self, channel: Json, author: Json, content: str, file: Upload | None, fields: Json) -> Json:
        named = [self.users[each] for each in re.findall(r"<@(\d+)>", content) if each in self.users]
        message = {
            **{"id": self.new_id(), "channel_id": channel["id"], "type": 0, "author": author, "content": content},
            **{"timestamp": datetime.now(UTC).isoformat(), "edited_timestamp": None, "tts": False, "pinned": False},
            **{"mentions": named, "mention_roles": [], "mention_everyone": False, "embeds": [], "attachments": []},
            **fields,
        }
        if file:
            message["attachments"] = [self.attachment(file)]
        self.messages[channel["id"]][message["id"]] = message
        channel["last_message_id"] = message["id"]
        await self.announce(message)
        return message

    def attachment(self, file: Upload) -> Json:
        self.files[number := self.new_id()] = file
        stored = {"id": number, "filename": file.name, "size": len(file.data), "content_type": file.media_type}
        return stored | dict.fromkeys(("url", "proxy_url"), f"{self.url}/cdn/{number}")

    async def announce(self, message: Json, to: FakeDiscordBot | None = None, event: str = "MESSAGE_CREATE") -> None:
        channel = self.channels[message["channel_id"]]
        if channel["type"] == 1:
            owner = next(bot for bot in self.bots.values() if bot.user["id"] == channel["bot"])
            await self.dispatch(event, dict(message), owner)
        elif channel["id"] not in self.hidden:
            # Only the gateway tells the server and the author's roles; history does not.
            origin = {"guild_id": GUILD, "member": self.member(message["author"])}
            await self.dispatch(event, message | origin, to)

    async def _cdn(self, request: web.Request) -> web.Response:
        return web.Response(body=self.files[request.match_info["id"]].data)

    def _gateway(self, call: RestCall) -> Json:
        budget = {"total": 1000, "remaining": call.bot.sessions_left, "reset_after": 3_600_000, "max_concurrency": 1}
        return {"url": self.socket_url, "shards": 1, "session_start_limit": budget}

    def _member(self, call: RestCall) -> Json:
        if not (user := self.users.get(call.ids["user"])):
            raise Refusal(404, "Unknown Member", expected=True, code=10007)
        return self.member(user) | {"user": user}

    def _thread_member(self, call: RestCall) -> Json:
        if (call.ids["channel"], call.ids["user"]) not in self.thread_members:
            raise Refusal(404, "Unknown Member", expected=True, code=10007)
        return {"id": call.ids["channel"], "user_id": call.ids["user"]}

    def _channel(self, call: RestCall) -> Json:
        if not (channel := self.channels.get(call.ids["channel"])):
            raise Refusal(404, "Unknown Channel", expected=True, code=10003)
        if channel["id"] in self.hidden or channel.get("bot") not in (None, call.bot.user["id"]):
            raise Refusal(403, "Missing Access", expected=channel["id"] in self.hidden, code=50001)
        return channel

    def _message(self, call: RestCall) -> Json:
        if not (message := self.messages[self._channel(call)["id"]].get(call.ids["message"])):
            raise Refusal(404, "Unknown Message", expected=True, code=10008)
        return message

    def _history(self, call: RestCall) -> list[Json]:
        limit = int(call.body.get("limit", 50))
        before = int(call.body.get("before", 1 << 64))
        if not 1 <= limit <= 100:
            raise Refusal(400, "Invalid Form Body: limit", code=50035)
        earlier = [each for each in self.messages[self._channel(call)["id"]].values() if int(each["id"]) < before]
        return earlier[::-1][:limit]

    def _checked(self, body: Json, flags: int = 0) -> Json:
        content = body.get("content", "")
        rows = body.get("components", [])
        keys = [key for row in rows for key in row["components"]]
        rules = {
            "content": units(content) <= 2000 and bool(content.strip() or body.get("file")),
            "nonce": len(body.get("nonce", "")) <= 25,
            "components": len(rows) <= 5 and all(1 <= len(row["components"]) <= 5 for row in rows),
            "button": all(0 < len(key["custom_id"]) <= 100 and 0 < len(key["label"]) <= 80 for key in keys),
            "repeated custom_id": len({key["custom_id"] for key in keys}) == len(keys),
            "file": "file" not in body or len(body["file"].data) <= 10 << 20,
            "voice message": not body.get("flags", 0) & VOICE_FLAG or _is_voice_message(body),
        }
        if broken := [rule for rule, kept in rules.items() if not kept]:
            raise Refusal(400, f"Invalid Form Body: {', '.join(broken)}", code=50035)
        if not body.get("flags", flags) & _SUPPRESS_EMBEDS:
            self.previewed += links_in(content)
        may_ping = "everyone" in body.get("allowed_mentions", {"parse": ["everyone"]}).get("parse", ())
        pings = may_ping and bool(re.search("@(everyone|here)", content))
        return {"components": rows, "mention_everyone": pings, "flags": body.get("flags", flags)}

    async def _post(self, call: RestCall) -> object:
        channel = self._channel(call)
        body = call.body
        fault = self.next_fault()
        if fault == "bad_gateway":
            return bad_gateway()
        if fault == "rate_limit":
            raise Refusal(429, "You are being rate limited.", expected=True, retry_after=0.25)
        key = (call.bot.user["id"], body.get("nonce", ""))
        if not (body.get("enforce_nonce") and key in self._nonces):
            fields = self._checked(body) | self._reference(channel, body.get("message_reference"))
            self.ever_shown.append(content := body.get("content", "").strip())
            self._nonces[key] = await self.publish(channel, call.bot.user, content, body.get("file"), fields)
        return cut(call.request) if fault == "lost_reply" else self._nonces[key]

    def _reference(self, channel: Json, reference: Json | None) -> Json:
        if reference and (parent := self.messages[channel["id"]].get(reference["message_id"])):
            return self.reply_fields(parent)
        if reference and reference.get("fail_if_not_exists", True):
            raise Refusal(400, "Invalid Form Body: message_reference", code=50035)
        return {}

    def reply_fields(self, parent: Json) -> Json:
        reference = {"message_id": parent["id"], "channel_id": parent["channel_id"]}
        return {"type": 19, "message_reference": reference, "referenced_message": parent}

    def _edit(self, call: RestCall) -> Json:
        message = self._message(call)
        if message["author"] != call.bot.user:
            raise Refusal(403, "Cannot edit a message authored by another user", code=50005)
        message |= self._checked(call.body, message["flags"]) | {"content": call.body["content"].strip()}
        self.ever_shown.append(message["content"])
        return message

    def _delete(self, call: RestCall) -> None:
        del self.messages[call.ids["channel"]][self._message(call)["id"]]

    def _react(self, call: RestCall) -> None:
        if call.ids["emoji"].isascii() and ":" not in call.ids["emoji"]:
            raise Refusal(400, "Unknown Emoji", expected=True, code=10014)
        self._message(call)


async def _body(request: web.Request) -> Json:
    if request.content_type != "multipart/form-data":
        return dict(request.query) | (await request.json() if request.can_read_body else {})
    form = await request.post()
    payload = form["payload_json"]
    file = form["files[0]"]
    assert isinstance(payload, str)
    assert isinstance(file, web.FileField)
    body = json.loads(payload)
    voice = bool(body.get("flags", 0) & VOICE_FLAG)
    return dict(body, file=Upload(file.filename, file.content_type, file.file.read(), voice))


def _is_voice_message(body: Json) -> bool:
    match body:
        case {"file": Upload(media_type=kind), "attachments": [{"duration_secs": seconds, "waveform": str(waveform)}]}:
            drawn = 0 < len(base64.b64decode(waveform)) <= 256
            return not body.get("content") and kind.startswith("audio/") and seconds > 0 and drawn
    return False


def _json(value: object, status: int = 200) -> web.Response:
    # The SDK reads JSON only without a charset, and takes a 429 without `Via` for a ban.
    headers = {"Content-Type": "application/json", "Via": "1.1 fake"}
    return web.Response(body=json.dumps(value).encode(), status=status, headers=headers)


def _application(call: RestCall) -> Json:
    user = call.bot.user
    about = {"id": user["id"], "name": user["username"], "description": "", "icon": None, "verify_key": ""}
    return about | {"owner": user, "bot_public": False, "bot_require_code_grant": False, "flags": 0}
