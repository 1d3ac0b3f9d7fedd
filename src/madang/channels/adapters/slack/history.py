"""Reading Slack's history: for context, for what was missed, and for a post whose fate is unknown."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from madang.channels.adapters.slack import SlackSettings, rooms
from madang.channels.adapters.slack.api import SlackApi, SlackError
from madang.channels.adapters.slack.events import SlackTranslator, room_of
from madang.channels.contract import Account, Inbound, Place, Post
from madang.core.codec import Json

PAGE = 200
CLOCK_SKEW_SECONDS = 120


class SlackHistory:
    """Reads the earlier messages of Slack's chats and threads."""

    def __init__(self, account: Account[SlackSettings], api: SlackApi, translator: SlackTranslator) -> None:
        self._account = account
        self._api = api
        self._translator = translator

    async def _newest(self, chat: str, thread: str | None, limit: int, **options: Any) -> list[Json]:
        """Oldest first. A channel is listed from its newest message and a thread from its root."""
        if thread:
            root: list[Json] = []
            replies: deque[Json] = deque(maxlen=limit)
            listing = self._api.pages(
                "conversations.replies", "messages", channel=chat, ts=thread, limit=1000, **options
            )
            async for item in listing:
                if item["ts"] == thread:
                    root = [item]
                else:
                    replies.append(item)
            return [*root, *replies]
        items: list[Json] = []
        async for item in self._api.pages("conversations.history", "messages", channel=chat, limit=PAGE, **options):
            items.append(item)
            if len(items) >= limit:
                break
        return items[::-1]

    async def _messages(self, chat: str, items: Iterable[Json]) -> list[Inbound]:
        return [message for item in items if (message := await self._translator.message(item, chat))]

    async def recent(self, chat: str, thread: str | None, limit: int) -> Sequence[Inbound]:
        return await self._messages(chat, await self._newest(chat, thread, limit))

    async def find(self, chat: str, thread: str | None, post: Post, since: float) -> str | None:
        bot = (await self._translator.identity())["user_id"]
        # `since` is by our clock, which may be ahead of Slack's, so the newest page is read whatever its times.
        items = await self._newest(chat, thread, PAGE, include_all_metadata="true")
        oldest = since - CLOCK_SKEW_SECONDS
        if len(items) >= PAGE and float(items[-PAGE]["ts"]) > oldest:
            items = await self._newest(chat, thread, 1000, oldest=f"{oldest:.6f}", include_all_metadata="true")
        for item in items:
            if item.get("user") != bot:
                continue
            if key := item.get("metadata", {}).get("event_payload", {}).get("key"):
                same = key == post.key
            elif post.files:
                names = [file.get("name") for file in item.get("files", ())]
                same = float(item["ts"]) >= since and names == [post.files[0].name]
            else:  # Slack may drop metadata that it does not accept
                same = float(item["ts"]) >= since and item.get("text") == post.part.text
            if same:
                return str(item["ts"])
        return None

    async def missed(self, since: float, known: Sequence[Place], limit: int) -> Sequence[Inbound]:
        found: list[Inbound] = []
        for chat in sorted({place.chat for place in known} | await self._chats()):
            found += await self.missed_in(chat, since, known, limit)
        return found

    async def missed_in(self, chat: str, since: float, known: Sequence[Place], limit: int) -> Sequence[Inbound]:
        threads = {place.thread for place in known if place.chat == chat and place.thread}
        try:
            return await self._since(chat, threads, since, limit)
        except SlackError as error:
            if not error.permanent:
                raise
            self._account.warn(f"{chat} could not be read for missed messages. {error}")
            return []

    async def _chats(self) -> set[str]:
        """The chats that the bot is in and may answer in."""
        settings = self._account.settings
        chats = set()
        kinds = "public_channel,private_channel,mpim,im"
        try:
            async for chat in self._api.pages("users.conversations", "channels", patient=True, types=kinds, limit=PAGE):
                place = room_of(chat["id"], chat)
                if chat.get("is_im") or settings.group_policy == "open" or rooms(settings, place):
                    chats.add(chat["id"])
        except SlackError as error:
            if not error.permanent:
                raise
            self._account.warn(f"Only chats that were lately active are read for missed messages. {error}")
        return chats

    async def _since(self, chat: str, threads: set[str], since: float, limit: int) -> list[Inbound]:
        # Older messages are read too: a channel's history omits replies, but each root tells of its latest.
        items = await self._newest(chat, None, max(limit, PAGE), patient=True)
        active = {item["ts"] for item in items if float(item.get("latest_reply", 0)) > since}
        for thread in sorted(active | (threads - {item["ts"] for item in items})):
            try:
                items += await self._newest(chat, thread, limit, patient=True, oldest=f"{since:.6f}")
            except SlackError as error:
                if error.code != "thread_not_found":
                    raise
        return await self._messages(chat, (item for item in items if float(item["ts"]) > since))
