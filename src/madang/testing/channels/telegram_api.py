"""The Bot API's side of the fake Telegram: its methods, limits and errors."""

import asyncio
import json
import re
import time
from dataclasses import dataclass, field, replace
from xml.etree import ElementTree

from aiohttp import web

from madang.core.codec import Json
from madang.testing.channels.loopback import LoopbackService, Refusal, bad_gateway, cut, links_in, units, wait_until
from madang.testing.channels.service import Upload

_TAGS = {"b", "i", "u", "s", "a", "code", "pre", "blockquote", "tg-spoiler"}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f]")
_VOICE = re.compile(rb"OggS.{0,60}OpusHead|ID3|\xff[\xe0-\xff]|.{4}ftyp", re.DOTALL)
_REACTIONS = "👍👎❤🔥🎉👀🙏👌🤔"
_GROUP_WRITES = 20  # posts and edits of one bot in one group, in a minute
_POSTS = ("sendmessage", "sendphoto", "senddocument", "sendvoice")


@dataclass(slots=True)
class Sent:
    """A message that a bot sent."""

    message: Json
    written: tuple[object, ...]  # the text and keyboard as given, to notice an edit that changes nothing
    file: Upload | None = None


@dataclass(slots=True)
class FakeBot:
    """One bot that the fake Telegram knows."""

    user: Json
    updates: list[Json] = field(default_factory=list)  # not yet confirmed
    next_update: int = 5000
    next_message: int = 10  # each bot numbers its private chats' messages by itself
    allowed: list[str] = field(default_factory=list)
    heard: dict[str, Json] = field(default_factory=dict)
    sent: dict[int, Sent] = field(default_factory=dict)
    menu: list[Json] = field(default_factory=list)
    webhook: Json = field(default_factory=dict)
    poll: web.Request | None = None
    wait_until: dict[int, float] = field(default_factory=dict)  # by chat, after a 429
    writes: list[tuple[int, float]] = field(default_factory=list)  # the group and time of each post and edit


class BotApi(LoopbackService):
    """The fake Telegram's methods."""

    def __init__(self) -> None:
        super().__init__()
        self.bots: dict[str, FakeBot] = {}  # by token; remove one to revoke it
        self.chats: dict[int, Json] = {}
        self.topics: dict[tuple[int, int], Json] = {}
        self.members: set[tuple[int, int]] = set()
        self.upgraded: dict[int, int] = {}
        self.blocked: set[int] = set()
        self.files: dict[str, Upload] = {}
        self.refuse_markup = False
        self.minute_seconds = (
            60.0  # how long the minute of a group's limit lasts, for a test that posts faster than people
        )
        self._next_group_message = 1_000_000
        self._silenced: set[int] = set()
        self.app.router.add_post("/bot{token}/{method}", self._call)
        self.app.router.add_get("/file/bot{token}/files/{id}", self._file)

    def new_message(self, bot: FakeBot, chat: Json, author: Json, topic: int | None) -> Json:
        if chat["type"] == "private":
            bot.next_message = number = bot.next_message + 1
        else:
            self._next_group_message = number = self._next_group_message + 1
        message = {"message_id": number, "date": int(time.time()), "chat": dict(chat), "from": author}
        if topic:
            opening = self.topics[chat["id"], topic]
            message |= {"message_thread_id": topic, "is_topic_message": True, "reply_to_message": opening}
        return message

    async def drop_links(self) -> None:
        for bot in self.bots.values():
            if bot.poll is not None:
                cut(bot.poll)

    async def go_silent(self) -> None:
        await wait_until(lambda: all(bot.poll is not None or bot.webhook for bot in self.bots.values()), 2)
        self._silenced |= {id(bot.poll) for bot in self.bots.values() if bot.poll is not None}

    async def _file(self, request: web.Request) -> web.Response:
        if request.match_info["token"] not in self.bots or request.match_info["id"] not in self.files:
            raise web.HTTPNotFound
        return web.Response(body=self.files[request.match_info["id"]].data)

    async def _call(self, request: web.Request) -> web.Response:
        method = request.match_info["method"].lower()
        given: Json = {
            name: Upload(value.filename, value.content_type, value.file.read())
            if isinstance(value, web.FileField)
            else value
            for name, value in (await request.post()).items()
        }
        self.calls.append((method, given))
        try:
            if not (bot := self.bots.get(request.match_info["token"])):
                raise Refusal(401, "Unauthorized", expected=True)
            if method in _POSTS:
                return self._post(request, bot, method, given)
            if method == "getupdates":
                return _ok(await self._updates(request, bot, given))
            if not (handler := getattr(self, f"_on_{method}", None)):
                raise Refusal(404, "Not Found")
            return _ok(handler(bot, given))
        except Refusal as refusal:
            self.refuse(refusal, method)
            body = {"ok": False, "error_code": refusal.status, "description": refusal.text}
            return web.json_response(body | {"parameters": refusal.details}, status=refusal.status)

    async def _updates(self, request: web.Request, bot: FakeBot, given: Json) -> list[Json]:
        if bot.webhook:
            raise Refusal(409, "Conflict: can't use getUpdates method while webhook is active", expected=True)
        bot.allowed = json.loads(given.get("allowed_updates", "null")) or bot.allowed
        offset = int(given.get("offset", 0))
        bot.updates[:] = [update for update in bot.updates if update["update_id"] >= offset]
        bot.poll = request
        try:
            await wait_until(
                lambda: bot.poll is not request or any(update["update_id"] >= offset for update in bot.updates),
                min(50, int(given.get("timeout", 0))),
            )
            if id(request) in self._silenced:
                await asyncio.Event().wait()
            if bot.poll is not request:
                raise Refusal(409, "Conflict: terminated by other getUpdates request", expected=True)
            return [update for update in bot.updates if update["update_id"] >= offset][:100]
        finally:
            self._silenced.discard(id(request))
            if bot.poll is request:
                bot.poll = None

    def _chat(self, given: Json) -> Json:
        number = int(given["chat_id"]) if re.fullmatch(r"-?\d+", given["chat_id"]) else 0
        if number in self.upgraded:
            text = "Bad Request: group chat was upgraded to a supergroup chat"
            raise Refusal(400, text, expected=True, migrate_to_chat_id=self.upgraded[number])
        if number in self.blocked:
            raise Refusal(403, "Forbidden: bot was blocked by the user", expected=True)
        if number not in self.chats:
            raise Refusal(400, "Bad Request: chat not found", expected=True)
        return self.chats[number]

    def _post(self, request: web.Request, bot: FakeBot, method: str, given: Json) -> web.Response:
        chat = self._chat(given)
        fault = self.next_fault()
        if fault == "bad_gateway":
            return bad_gateway()
        if fault == "rate_limit":
            bot.wait_until[chat["id"]] = time.monotonic() + 0.9
        if time.monotonic() < bot.wait_until.get(chat["id"], 0):
            raise Refusal(429, "Too Many Requests: retry after 1", expected=True, retry_after=1)
        self._count_write(bot, chat)
        topic = int(given.get("message_thread_id", 0))
        if topic and (chat["id"], topic) not in self.topics:
            raise Refusal(400, "Bad Request: message thread not found")
        file = given.get(method.removeprefix("send"))
        content = _keyboard(given) | ({} if file else self._text(given))
        if file:
            _check(method, file)
            file = replace(file, voice=method == "sendvoice")
            self.files[name := f"file{len(self.files)}"] = file
            stored = {"file_id": name, "file_unique_id": name, "file_size": len(file.data)}
            kinds: dict[str, Json] = {
                "sendphoto": {"photo": [stored | {"width": 800, "height": 800}]},
                "sendvoice": {"voice": stored | {"duration": 1}},
                "senddocument": {"document": stored | {"file_name": file.name}},
            }
            content |= kinds[method]
        message = self.new_message(bot, chat, bot.user, topic) | content
        bot.sent[message["message_id"]] = Sent(message, (given.get("text"), given.get("reply_markup")), file)
        return cut(request) if fault == "lost_reply" else _ok(message)

    def _count_write(self, bot: FakeBot, chat: Json) -> None:
        now = time.monotonic()
        lately = [at for group, at in bot.writes if group == chat["id"] and at > now - self.minute_seconds]
        if len(lately) >= _GROUP_WRITES:
            wait = int(lately[0] + self.minute_seconds - now) + 1
            raise Refusal(429, f"Too Many Requests: retry after {wait}", retry_after=wait)
        if chat["type"] != "private":
            bot.writes.append((chat["id"], now))

    def _text(self, given: Json) -> Json:
        text = given.get("text", "")
        tags = []
        if given.get("parse_mode") == "HTML":
            try:
                root = ElementTree.fromstring(f"<m>{_CONTROLS.sub(' ', text)}</m>")
            except ElementTree.ParseError as error:
                raise Refusal(400, f"Bad Request: can't parse entities: {error}") from None
            text = "".join(root.itertext())
            tags = [element.tag for element in root.iter()][1:]
            if self.refuse_markup or set(tags) - _TAGS:
                raise Refusal(400, "Bad Request: can't parse entities: unsupported tag", expected=self.refuse_markup)
        if not text.strip():
            raise Refusal(400, "Bad Request: message text is empty")
        if units(text) > 4096:
            raise Refusal(400, "Bad Request: message is too long")
        if len(tags) > 100:
            self.violations.append("more than 100 entities")
        self.ever_shown.append(text)
        if not json.loads(given.get("link_preview_options", "{}")).get("is_disabled"):
            self.previewed += links_in(given["text"])
        return {"text": text}

    def _own(self, bot: FakeBot, given: Json, verb: str) -> Sent:
        chat = self._chat(given)
        sent = bot.sent.get(int(given["message_id"]))
        if not sent or sent.message["chat"]["id"] != chat["id"]:
            raise Refusal(400, f"Bad Request: message to {verb} not found", expected=True)
        return sent

    def _on_editmessagetext(self, bot: FakeBot, given: Json) -> Json:
        sent = self._own(bot, given, "edit")
        self._count_write(bot, sent.message["chat"])
        written = (given.get("text"), given.get("reply_markup"))
        if written == sent.written:
            raise Refusal(400, "Bad Request: message is not modified", expected=True)
        changes = _keyboard(given) | self._text(given)
        sent.message.pop("reply_markup", None)
        sent.message = sent.message | changes
        sent.written = written
        return sent.message

    def _on_deletemessage(self, bot: FakeBot, given: Json) -> bool:
        del bot.sent[self._own(bot, given, "delete").message["message_id"]]
        return True

    def _on_getme(self, bot: FakeBot, given: Json) -> Json:
        return bot.user

    def _on_sendchataction(self, bot: FakeBot, given: Json) -> bool:
        return bool(self._chat(given))

    def _on_answercallbackquery(self, bot: FakeBot, given: Json) -> bool:
        return True

    def _on_setmessagereaction(self, bot: FakeBot, given: Json) -> bool:
        if any(each.get("emoji", "none") not in _REACTIONS for each in json.loads(given["reaction"])):
            raise Refusal(400, "Bad Request: REACTION_INVALID", expected=True)
        return bool(self._chat(given))

    def _on_getchatmember(self, bot: FakeBot, given: Json) -> Json:
        user = {"id": int(given["user_id"]), "is_bot": False, "first_name": "someone"}
        return {"user": user, "status": "member" if (self._chat(given)["id"], user["id"]) in self.members else "left"}

    def _on_getfile(self, bot: FakeBot, given: Json) -> Json:
        if (name := given["file_id"]) not in self.files:
            raise Refusal(400, "Bad Request: invalid file_id")
        if len(self.files[name].data) > 20 << 20:
            raise Refusal(400, "Bad Request: file is too big", expected=True)
        return {"file_id": name, "file_unique_id": name, "file_path": f"files/{name}"}

    def _on_setmycommands(self, bot: FakeBot, given: Json) -> bool:
        menu = json.loads(given["commands"])
        named = all(re.fullmatch("[a-z0-9_]{1,32}", each["command"]) for each in menu)
        if len(menu) > 100 or not named or not all(0 < len(each["description"]) <= 256 for each in menu):
            raise Refusal(400, "Bad Request: BOT_COMMAND_INVALID")
        bot.menu = menu
        return True

    def _on_setwebhook(self, bot: FakeBot, given: Json) -> bool:
        if not given["url"].startswith("https://"):
            raise Refusal(400, "Bad Request: bad webhook: An HTTPS URL must be provided for webhook", expected=True)
        if not re.fullmatch(r"[\w-]{0,256}", given.get("secret_token", ""), re.ASCII):
            raise Refusal(400, "Bad Request: secret token contains unallowed characters", expected=True)
        bot.webhook = dict(given)
        bot.allowed = json.loads(given.get("allowed_updates", "null")) or bot.allowed
        return True

    def _on_deletewebhook(self, bot: FakeBot, given: Json) -> bool:
        bot.webhook = {}
        if given.get("drop_pending_updates") == "true":
            bot.updates.clear()
        return True

    def _on_getwebhookinfo(self, bot: FakeBot, given: Json) -> Json:
        shown = {key: value for key, value in bot.webhook.items() if key.startswith(("url", "last_error"))}
        return {"url": "", "has_custom_certificate": False, "pending_update_count": len(bot.updates)} | shown


def _ok(result: object) -> web.Response:
    return web.json_response({"ok": True, "result": result})


def _keyboard(given: Json) -> Json:
    if "reply_markup" not in given:
        return {}
    markup = json.loads(given["reply_markup"])
    if not all(0 < len(key["callback_data"].encode()) <= 64 for row in markup["inline_keyboard"] for key in row):
        raise Refusal(400, "Bad Request: BUTTON_DATA_INVALID")
    return {"reply_markup": markup}


def _check(method: str, file: Upload) -> None:
    if len(file.data) > (10 if method == "sendphoto" else 50) << 20:
        raise Refusal(413, "Request Entity Too Large")
    if method == "sendphoto" and not file.data.startswith((b"\x89PNG", b"\xff\xd8", b"RIFF")):
        raise Refusal(400, "Bad Request: IMAGE_PROCESS_FAILED", expected=True)
    if method == "sendvoice" and not _VOICE.match(file.data):
        raise Refusal(400, "Bad Request: a voice message is Ogg with Opus, MP3 or M4A")
    if not file.data:
        raise Refusal(400, "Bad Request: file must be non-empty", expected=True)
