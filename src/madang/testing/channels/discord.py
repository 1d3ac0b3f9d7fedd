"""A strict fake Discord: the people's side. What the SDK talks to is in `discord_api` and `discord_gateway`."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import get_args

from madang.core.codec import Json
from madang.testing.channels.discord_api import VOICE_FLAG, RestApi
from madang.testing.channels.discord_gateway import GUILD, FakeDiscordBot
from madang.testing.channels.service import Ability, Shared, Shown, Upload

_MARKUP = re.compile(r"```\w*\n(.*?)\n```|`([^`]+)`|\\(\W|_)|\*|~~|\u200b", re.DOTALL)


class FakeDiscord(RestApi):
    """A Discord that tests can speak in."""

    channel = "discord"
    abilities: frozenset[Ability] = frozenset(get_args(Ability)) - {"unacknowledged", "contact", "place"}

    def _id(self, kind: str, name: str) -> str:
        return str(100_000_000_000_000_000 + self.number(kind, name))

    def _user(self, kind: str, name: str) -> Json:
        id = self._id(kind, name)
        user = {"id": id, "username": name, "discriminator": "0", "avatar": None, "bot": kind == "bot"}
        return self.users.setdefault(id, user)

    def bot(self, account: str) -> FakeDiscordBot:
        bot = FakeDiscordBot(self._user("bot", account), self._id("role", account))
        return self.bots.setdefault(f"fake-token-of-{account}", bot)

    def account(self, name: str) -> Json:
        self.bot(name)
        return {"token": f"fake-token-of-{name}", "apiRoot": self.url}

    def bad_account(self) -> Json:
        return {"token": "revoked-token", "apiRoot": self.url}

    def person(self, name: str) -> str:
        return str(self._user("person", name)["id"])

    def room(self, name: str) -> str:
        number = self._id("room", name)
        channel = {"id": number, "type": 0, "guild_id": GUILD, "name": name, "position": 0, "permission_overwrites": []}
        self.channels.setdefault(number, channel | {"parent_id": self._id("category", "all")})
        return number

    def room_keys(self, room: str, **settings: object) -> Json:
        return {"guilds": {GUILD: {"channels": {self.room(room): settings}}}}

    def _where(self, account: str, person: str | None, room: str | None) -> Json:
        return self.channels[self.room(room)] if room else self.direct(self.bot(account), self.person(person or ""))

    def message(self, number: str) -> Json:
        return next(each[number] for each in self.messages.values() if number in each)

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
        """`fields` go into the message as they are."""
        channel = self.channels[thread] if thread else self._where(account, person, room)
        text = f"<@{self.bot(account).user['id']}> {text}" if mention else text
        extra = self.reply_fields(self.message(reply_to)) if reply_to else {}
        if file and (file.voice or file.media_type == "audio/ogg"):
            extra["flags"] = VOICE_FLAG
        message = await self.publish(channel, self._user("person", person), text, file, extra | (fields or {}))
        return str(message["id"])

    async def forward(self, account: str, person: str, text: str, comment: str = "") -> None:
        original = {"type": 0, "content": text, "embeds": [], "attachments": [], "mentions": [], "mention_roles": []}
        original |= {"timestamp": "2026-01-01T00:00:00+00:00", "edited_timestamp": None, "flags": 0}
        reference = {"type": 1, "channel_id": self.room("elsewhere"), "message_id": self.new_id()}
        fields = {"message_reference": reference, "message_snapshots": [{"message": original}]}
        await self.say(account, person, "", fields=fields)
        if comment:
            await self.say(account, person, comment)

    async def album(
        self, account: str, person: str, text: str, files: Sequence[Upload], *, room: str | None = None
    ) -> None:
        fields = {"attachments": [self.attachment(file) for file in files]}
        await self.say(account, person, text, room=room, mention=bool(room), fields=fields)

    async def reply(self, account: str, person: str, text: str, to: str, *, room: str | None = None) -> None:
        await self.say(account, person, text, room=room, mention=bool(room), reply_to=to)

    async def edit(self, account: str, person: str, message_id: str, text: str, *, room: str | None = None) -> None:
        bot = self.bot(account).user
        message = self.message(message_id)
        message |= {"content": f"<@{bot['id']}> {text}", "mentions": [bot]} if room else {"content": text}
        message["edited_timestamp"] = datetime.now(UTC).isoformat()
        await self.announce(message, event="MESSAGE_UPDATE")

    async def share(self, account: str, person: str, kind: Shared, label: str, *, room: str | None = None) -> None:
        answers = [{"answer_id": n, "poll_media": {"text": text}} for n, text in enumerate(("yes", "no"), 1)]
        rules = {"expiry": datetime.now(UTC).isoformat(), "allow_multiselect": False, "layout_type": 1}
        fields: dict[Shared, Json] = {
            "poll": {"poll": {"question": {"text": label}, "answers": answers, **rules}},
            "sticker": {"sticker_items": [{"id": self.new_id(), "name": label, "format_type": 1}]},
            "unknown": {"hologram": {"title": label}},
        }
        await self.say(account, person, "", room=room, fields=fields[kind])

    async def open_thread(self, account: str, person: str, room: str, text: str) -> str:
        return await self.thread_from(await self.say(account, person, text, room=room))

    async def thread_from(self, message_id: str, *, private: bool = False) -> str:
        root = self.message(message_id)
        about = {"archived": False, "auto_archive_duration": 1440, "archive_timestamp": root["timestamp"]}
        thread = self.channels[message_id] = {
            **{"id": message_id, "type": 12 if private else 11, "guild_id": GUILD, "parent_id": root["channel_id"]},
            **{"name": "thread", "owner_id": root["author"]["id"], "thread_metadata": about},
            **{"message_count": 0, "member_count": 1},
        }
        self.thread_members.add((message_id, root["author"]["id"]))
        await self.dispatch("THREAD_CREATE", dict(thread))
        await self.publish(thread, root["author"], "", None, self.reply_fields(root) | {"type": 21})
        return message_id

    async def press(self, account: str, person: str, message_id: str, label: str) -> None:
        bot = self.bot(account)
        message = self.message(message_id)
        user = self._user("person", person)
        channel = self.channels[message["channel_id"]]
        code = next(key["custom_id"] for key in _keys(message) if key["label"] == label)
        member = self.member(user) | {"user": user}
        who = {"guild_id": GUILD, "member": member} if "guild_id" in channel else {"user": user}
        self.unanswered_presses.add(number := self.new_id())
        press = {
            **{"id": number, "type": 3, "token": f"token-{number}", "version": 1, "application_id": bot.user["id"]},
            **{"channel_id": channel["id"], "channel": channel, "message": message, "attachment_size_limit": 10 << 20},
            "data": {"component_type": 2, "custom_id": code},
        }
        await self.dispatch("INTERACTION_CREATE", press | who, bot)

    async def shown(self, account: str, *, person: str | None = None, room: str | None = None) -> Sequence[Shown]:
        home = self._where(account, person, room)["id"]
        bot = self.bot(account).user
        inside = [number for number, each in self.channels.items() if home in (number, each.get("parent_id"))]
        own = [each for number in inside for each in self.messages[number].values() if each["author"] == bot]
        return [
            Shown(
                id=message["id"],
                text=_MARKUP.sub(lambda found: found[1] or found[2] or found[3] or "", message["content"]),
                thread=None if message["channel_id"] == home else message["channel_id"],
                files=tuple(self.files[file["id"]] for file in message["attachments"]),
                buttons=tuple(key["label"] for key in _keys(message)),
                pings_everyone=message["mention_everyone"],
            )
            for message in sorted(own, key=lambda each: int(each["id"]))
        ]

    async def redeliver(self, account: str, message_id: str) -> None:
        await self.announce(self.message(message_id), self.bot(account))


def _keys(message: Json) -> list[Json]:
    return [key for row in message.get("components", ()) for key in row["components"]]
