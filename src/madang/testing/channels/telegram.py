"""A strict fake Telegram: the people's side. The Bot API that the SDK talks to is in `telegram_api`."""

import asyncio
import re
import time
import uuid
from collections.abc import Sequence
from typing import Self, get_args
from urllib.parse import urlsplit

from aiohttp import ClientError

from madang.core.codec import Json
from madang.testing.channels.loopback import units
from madang.testing.channels.service import Ability, Shared, Shown, Upload
from madang.testing.channels.telegram_api import BotApi, FakeBot

_ENTITY = re.compile(r"(?<!\w)(?:(?P<bot_command>/\w+(?:@\w+)?)|(?P<mention>@\w{4,}))", re.ASCII)


class FakeTelegram(BotApi):
    """A webhook is delivered to its path on `gateway_url`, as a reverse proxy would."""

    channel = "telegram"
    abilities: frozenset[Ability] = frozenset(get_args(Ability)) - {
        "exactly_once",
        "thread_participation",
        "unacknowledged",
    }

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        self._tasks.start(self._push_webhooks(), "fake Telegram webhooks")
        return self

    def token(self, account: str) -> str:
        return f"{7000 + self.number('bot', account)}:fake-token-of-{account}"

    def bot(self, account: str) -> FakeBot:
        token = self.token(account)
        user = {"id": int(token.split(":")[0]), "is_bot": True, "first_name": account, "username": f"{account}_bot"}
        return self.bots.setdefault(token, FakeBot(user | {"can_read_all_group_messages": True}))

    def account(self, name: str) -> Json:
        self.bot(name)
        return {"botToken": self.token(name), "apiRoot": self.url}

    def bad_account(self) -> Json:
        return {"botToken": "1:revoked-token", "apiRoot": self.url}

    def person(self, name: str) -> str:
        number = 100_000 + self.number("person", name)
        self.chats.setdefault(number, {"id": number, "type": "private", "first_name": name})
        return str(number)

    def room(self, name: str) -> str:
        """The chat id, as the config first knew it."""
        number = -1_001_000_000_000 - self.number("room", name)
        self.chats.setdefault(number, {"id": number, "type": "supergroup", "title": name})
        return str(number)

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"groups": {self.room(room): settings}}

    def _user(self, name: str) -> Json:
        return {"id": int(self.person(name)), "is_bot": False, "first_name": name, "username": name}

    def _where(self, person: str | None, room: str | None) -> Json:
        number = int(self.room(room) if room else self.person(person or ""))
        return self.chats[self.upgraded.get(number, number)]

    def push(self, account: str, kind: str, content: Json) -> None:
        """Queue any update for a bot."""
        self._push(self.bot(account), kind, content)

    def _push(self, bot: FakeBot, kind: str, content: Json) -> None:
        if not bot.allowed or kind in bot.allowed:
            bot.next_update += 1
            bot.updates.append({"update_id": bot.next_update, kind: content})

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
        reply_to: str | None = None,
        fields: Json | None = None,
    ) -> str:
        """`reply_to` is the id of a message that the bot heard or sent. `fields` go into the message as they are."""
        bot = self.bot(account)
        chat = self._where(person, room)
        user = self._user(person)
        text = f"@{bot.user['username']} {text}" if mention else text
        message = self.new_message(bot, chat, user, int(thread) if thread else None) | self.content(text, file)
        if reply_to:
            message["reply_to_message"] = bot.heard.get(reply_to) or bot.sent[int(reply_to)].message
        message |= fields or {}
        self.members.add((chat["id"], user["id"]))
        for hearer in self.bots.values() if room else [bot]:
            hearer.heard[str(message["message_id"])] = message
            self._push(hearer, "message", message)
        return str(message["message_id"])

    async def forward(self, account: str, person: str, text: str, comment: str = "") -> None:
        """The comment goes first, as a plain message."""
        if comment:
            await self.say(account, person, comment)
        origin = {"type": "hidden_user", "sender_user_name": "Someone", "date": int(time.time())}
        await self.say(account, person, text, fields={"forward_origin": origin})

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        group = {"media_group_id": str(uuid.uuid4().int >> 68)}
        await self.say(account, person, text, room=room, mention=bool(room), file=files[0], fields=group)
        for file in files[1:]:
            await self.say(account, person, "", room=room, file=file, fields=group)

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        await self.say(account, person, text, room=room, mention=bool(room), reply_to=to)

    async def edit(self, account: str, person: str, message_id: str, text: str, *, room: str | None = None) -> None:
        bot = self.bot(account)
        written = self.content(f"@{bot.user['username']} {text}" if room else text, None)
        if "text" not in bot.heard[message_id]:
            written = {"caption": written["text"], "caption_entities": written["entities"]}
        for hearer in self.bots.values() if room else [bot]:
            self._push(hearer, "edited_message", bot.heard[message_id] | written | {"edit_date": int(time.time())})

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        spot = {"latitude": 37.5, "longitude": 127.0}
        options = [{"persistent_id": text, "text": text, "voter_count": 0} for text in ("yes", "no")]
        poll = {"id": "1", "question": label, "options": options, "total_voter_count": 0, "type": "regular"}
        rules = ("is_closed", "is_anonymous", "allows_multiple_answers", "allows_revoting", "members_only")
        sticker = {"file_id": "s", "file_unique_id": "s", "type": "regular", "width": 512, "height": 512, "emoji": "👍"}
        fields: dict[Shared, Json] = {
            "contact": {"contact": {"first_name": label, "phone_number": "+15550100"}},
            "place": {"location": spot, "venue": {"location": spot, "title": label, "address": "1 Main Street"}},
            "poll": {"poll": poll | dict.fromkeys(rules, False)},
            "sticker": {"sticker": sticker | {"is_animated": False, "is_video": False}},
            "unknown": {"hologram": {"title": label}},
        }
        await self.say(account, person, "", room=room, fields=fields[kind])

    def content(self, text: str, file: Upload | None) -> Json:
        entities = [
            {"type": found.lastgroup, "offset": units(text[: found.start()]), "length": len(found[0])}
            for found in _ENTITY.finditer(text)
        ]
        if not file:
            return {"text": text, "entities": entities} if text else {}
        self.files[name := f"file{len(self.files)}"] = file
        stored = {"file_id": name, "file_unique_id": name, "file_size": len(file.data), "mime_type": file.media_type}
        caption = {"caption": text, "caption_entities": entities} if text else {}
        if file.media_type == "image/jpeg":
            thumbnail = {"file_id": "thumbnail", "file_unique_id": "thumbnail", "width": 90, "height": 90}
            return caption | {"photo": [thumbnail, stored | {"width": 800, "height": 800}]}
        if file.voice or file.media_type == "audio/ogg":
            return caption | {"voice": stored | {"duration": 1}}
        return caption | {"document": stored | {"file_name": file.name}}

    def new_topic(self, room: str) -> str:
        """Make the room a forum, and add an empty topic to it."""
        chat = self._where(None, room)
        chat["is_forum"] = True
        opening = self.new_message(FakeBot({}), chat, self._user("founder"), None)
        opening["forum_topic_created"] = {"name": "topic", "icon_color": 0x6FB9F0}
        self.topics[chat["id"], opening["message_id"]] = opening
        return str(opening["message_id"])

    async def open_thread(self, account: str, person: str, room: str, text: str) -> str:
        topic = self.new_topic(room)
        await self.say(account, person, text, room=room, thread=topic)
        return topic

    def upgrade(self, room: str) -> None:
        """Give the room a new id, as when a group becomes a supergroup."""
        old = self._where(None, room)
        new = self.upgraded[old["id"]] = old["id"] - 1_000_000
        self.chats[new] = old | {"id": new}
        for bot in self.bots.values():
            notice = self.new_message(bot, old, self._user("founder"), None)
            self._push(bot, "message", notice | {"migrate_to_chat_id": new})

    async def press(self, account: str, person: str, message_id: str, label: str) -> None:
        message = self.bot(account).sent[int(message_id)].message
        data = next(key["callback_data"] for key in _keys(message) if key["text"] == label)
        query = {"id": uuid.uuid4().hex, "from": self._user(person), "chat_instance": "1"}
        self.push(account, "callback_query", query | {"message": message, "data": data})

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        chat = self._where(person, room)
        return [
            Shown(
                id=str(number),
                text=sent.message.get("text", ""),
                thread=str(sent.message.get("message_thread_id", "")) or None,
                files=(sent.file,) if sent.file else (),
                buttons=tuple(key["text"] for key in _keys(sent.message)),
            )
            for number, sent in self.bot(account).sent.items()
            if sent.message["chat"]["id"] == chat["id"]
        ]

    async def redeliver(self, account: str, message_id: str) -> None:
        self.push(account, "message", self.bot(account).heard[message_id])

    async def _push_webhooks(self) -> None:
        while True:
            await asyncio.sleep(0.02)
            for bot in list(self.bots.values()):
                while (hook := bot.webhook) and bot.updates and self.gateway_url:
                    if problem := await self._deliver(hook, bot.updates[0]):
                        hook |= {"last_error_date": int(time.time()), "last_error_message": problem}
                        break
                    del bot.updates[0]

    async def _deliver(self, hook: Json, update: Json) -> str | None:
        address = self.gateway_url + urlsplit(hook["url"]).path
        headers = {"X-Telegram-Bot-Api-Secret-Token": hook.get("secret_token", "")}
        try:
            async with self.http.post(address, json=update, headers=headers) as response:
                return None if response.ok else f"Wrong response from the webhook: {response.status}"
        except ClientError:
            return "Connection refused"


def _keys(message: Json) -> list[Json]:
    return [key for row in message.get("reply_markup", {}).get("inline_keyboard", ()) for key in row]
