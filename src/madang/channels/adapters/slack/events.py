"""Slack's events and history items as messages."""

import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from cachetools import LRUCache

from madang.channels.adapters.slack import SlackSettings
from madang.channels.adapters.slack.api import SlackApi, SlackError
from madang.channels.adapters.slack.blocks import blocks_text, card_text, tables_text
from madang.channels.calls import MALFORMED
from madang.channels.contract import Account, Attachment, Author, Inbound, Peer, Place, Quote
from madang.core.codec import Json

_SPOKEN = {None, "file_share", "thread_broadcast", "bot_message", "me_message"}
# Subtypes that tell of something, and that nobody wrote to the bot.
_NOTICE = re.compile(
    r"(channel|group|bot|message|file|app|assistant|sh_room|huddle|joiner|reminder|slackbot|ekm|document|tabbed)_.*"
    r"|(un)?pinned_item|tombstone"
)
_MENTION = re.compile(r"<@(\w+)(?:\|[^>]*)?>")
_LINK = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_CACHE_SIZE = 2000
_CACHE_SECONDS = 3600
_MAX_NAMED = 10


def room_of(chat: str, info: Json) -> Place:
    return Place(chat, Peer("group" if info.get("is_mpim") else "channel", chat), name=info.get("name", ""))


class SlackTranslator:
    """Turns Slack's events into inbound messages."""

    def __init__(self, account: Account[SlackSettings], api: SlackApi) -> None:
        self._account = account
        self._api = api
        self._cache = LRUCache[str, tuple[float, Json]](_CACHE_SIZE)
        self._identity: Json = {}

    async def identity(self, *, fresh: bool = False) -> Json:
        if fresh or not self._identity:
            self._identity = await self._api.call("auth.test")
        return self._identity

    async def _cached(self, name: str, fetch: Callable[[], Awaitable[Json]]) -> Json:
        expires, value = self._cache.get(name, (0, {}))
        if expires < time.monotonic():
            try:
                value = await fetch()
            except SlackError as error:
                if not error.permanent:
                    raise
                if error.code == "missing_scope":
                    self._account.warn(str(error))
            self._cache[name] = (time.monotonic() + _CACHE_SECONDS, value)
        return value

    async def _author(self, user: str, *, bot: bool = False) -> Author:
        try:
            found = (await self._cached(user, lambda: self._api.call("users.info", user=user))).get("user", {})
        except SlackError:
            found = {}  # a name is not worth holding the message for
        name = found.get("profile", {}).get("display_name") or found.get("real_name", "")
        return Author(user, name, found.get("name", ""), bot=bot)

    async def place(self, chat: str, user: str = "", thread: str | None = None, chat_type: str = "") -> Place:
        team = (await self.identity()).get("team_id")
        if chat.startswith("D"):
            return Place(chat, Peer("direct", user), thread, team=team)
        answer = await self._cached(chat, lambda: self._api.call("conversations.info", channel=chat))
        room = room_of(chat, {"is_mpim": chat_type == "mpim", **answer.get("channel", {})})
        return replace(room, thread=thread, team=team)

    async def message(self, item: Json, chat: str) -> Inbound | None:
        """`message` and its `app_mention` twin give the same value, so it does not matter which comes first."""
        try:
            return await self._message(item, chat)
        except MALFORMED as error:
            # It would otherwise break every catch-up and every reading of its thread.
            self._account.warn(
                f"Message {item.get('ts')} in {chat} could not be read ({type(error).__name__}); skipped."
            )
            return None

    async def _message(self, item: Json, chat: str) -> Inbound | None:
        identity = await self.identity()
        me = identity["user_id"]
        bot = item.get("bot_id")
        user = me if bot and bot == identity.get("bot_id") else item.get("user")
        unknown = "" if item.get("subtype") in _SPOKEN else item["subtype"]
        if _NOTICE.fullmatch(unknown) or item.get("hidden") or not (user or bot):
            return None
        if user:
            author = await self._author(user, bot=bool(bot))
        else:
            author = Author(item["bot_id"], item.get("username", ""), bot=True)
        thread = root if (root := item.get("thread_ts")) != item["ts"] else None
        place = await self.place(chat, author.id, thread, item.get("channel_type", ""))
        if unknown:
            return Inbound(item["ts"], place, author, "", float(item["ts"]), unknown=unknown)
        raw = item.get("text", "")
        mentions = set(_MENTION.findall(raw))
        shares = [card for card in item.get("attachments", ()) if card.get("is_share")]
        quote = None
        if thread and (parent := item.get("parent_user_id")):
            # An upload returns no message id, so the gateway's log cannot know the bot's own files by it.
            quote = Quote(
                thread, Author(parent), attachments=await self._root_files(chat, thread) if parent == me else ()
            )
        return Inbound(
            item["ts"],
            place,
            author,
            await self._readable(raw if user == me else _words(item), me),
            float(item["ts"]),
            mentioned=me in mentions,
            mentions_others=bool(mentions - {me}),
            mentions=tuple(sorted(mentions)),
            quote=quote,
            attachments=await self._files(item, *shares),
            forwarded=await self._readable("\n".join(map(card_text, shares)), "") if shares else None,
        )

    async def _files(self, *holders: Json) -> tuple[Attachment, ...]:
        return tuple([_attachment(await self._whole(file)) for each in holders for file in each.get("files", ())])

    async def _whole(self, file: Json) -> Json:
        """A file from another organisation, in Slack Connect, can arrive as its id alone."""
        if file.get("file_access") != "check_file_info":
            return file
        answer = await self._cached(file["id"], lambda: self._api.call("files.info", file=file["id"]))
        return dict(answer.get("file", file))

    async def _root_files(self, chat: str, thread: str) -> tuple[Attachment, ...]:
        async def fetch() -> Json:
            answer = await self._api.call("conversations.replies", channel=chat, ts=thread, limit=1)
            return {"files": answer["messages"][0].get("files", ())}

        try:
            return await self._files(await self._cached(f"{chat}:{thread}", fetch))
        except SlackError as error:  # history is tightly limited for some apps, and the reply must not wait for it
            self._account.warn(f"The files of the thread {thread} could not be looked up. {error}")
            return ()

    async def _readable(self, text: str, me: str) -> str:
        text = re.sub(rf"^\s*<@{me}(?:\|[^>]*)?>[\s:,]*", "", text)
        names = {user: (await self._author(user)).name for user in _MENTION.findall(text)[:_MAX_NAMED]}
        text = _LINK.sub(_link_text, _MENTION.sub(lambda found: f"@{names.get(found[1]) or found[1]}", text))
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()

    async def payload(self, payload: Json) -> Inbound | None:
        """An event, a button press or a slash command, whether it came by socket or by HTTP."""
        match payload:
            case {"event": {"type": "tokens_revoked" | "app_uninstalled"}}:
                await self.identity(fresh=True)  # fails if ours is among them. No further event would tell
            case {"event": {"subtype": "message_changed", "channel": chat, "message": item} as event}:
                # An unfurled link changes a message too, and a bot's edits are its growing draft.
                if item.get("bot_id") or item.get("text") == event.get("previous_message", {}).get("text"):
                    return None
                message = await self.message(item, chat)
                return message and replace(message, edited=True)
            case {"event": {"type": "message" | "app_mention", "channel": chat, "ts": _} as event}:
                return await self.message(event, chat)
            case {"type": "block_actions", "actions": [{"value": text, "action_ts": stamp}], "channel": {"id": chat}}:
                thread = payload.get("message", {}).get("thread_ts")
                return await self._command(stamp, chat, payload["user"]["id"], thread, text)
            case {"command": _, "channel_id": chat, "user_id": user, "trigger_id": trigger}:
                text = await self._readable(payload.get("text") or "help", "")
                is_command = text.partition(" ")[0] in dict(self._account.commands())
                return await self._command(trigger, chat, user, None, f"/{text}" if is_command else text)
        return None

    async def _command(self, name: str, chat: str, user: str, thread: str | None, text: str) -> Inbound:
        place = await self.place(chat, user, thread)
        author = await self._author(user)
        return Inbound(f"press:{name}", place, author, text, time.time(), mentioned=True, pressed=True)


def _words(item: Json) -> str:
    """A person's cards are link previews and pasted tables. An app's blocks and cards are what it has to say."""
    text = item.get("text", "")
    cards = [card for card in item.get("attachments", ()) if not card.get("is_share")]
    if item.get("bot_id"):
        shown = blocks_text(block for block in item.get("blocks", ()) if not text or block["type"] != "rich_text")
        parts = ["" if text in shown else text, shown, *map(card_text, cards)]
    else:
        parts = [text, *map(tables_text, (item, *cards))]
    return "\n".join(filter(None, parts))


def _link_text(found: re.Match[str]) -> str:
    target = found[1]
    label = found[2]
    if target.startswith("#"):
        return f"#{label} ({target[1:]})" if label else target
    if target.startswith("!"):
        return label or f"@{target[1:]}"
    if target.startswith("mailto:"):
        return target.removeprefix("mailto:")
    return f"{label} ({target})" if label and label not in target else target


def _attachment(file: Json) -> Attachment:
    kind = file.get("mimetype", "")
    url = file.get("url_private_download") or file.get("url_private", "")
    voice = file.get("subtype") == "slack_audio"
    return Attachment(
        url, file.get("name") or "", kind.replace("video/", "audio/") if voice else kind, file.get("size"), voice
    )
