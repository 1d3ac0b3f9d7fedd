"""The tokens that came with the latest messages. A reply token makes one post free of charge."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass

from madang.channels.contract import Account, AccountSettings, Inbound, Post

_KEPT = 64
_REPLY_SECONDS = 50  # LINE promises a minute


@dataclass(slots=True)
class ReplyToken:
    """The reply and quote tokens of one message."""

    chat: str
    message: str
    reply: str
    quote: str
    until: float
    post: str = ""  # the key of the post that it was spent on


class ReplyTokens:
    """The tokens of the latest messages."""

    def __init__(self, account: Account[AccountSettings]) -> None:
        self._account = account
        self._changing = asyncio.Lock()

    async def _stored(self) -> list[ReplyToken]:
        return [ReplyToken(**each) for each in (await self._account.load("tokens") or {}).get("latest", ())]

    @asynccontextmanager
    async def _changed(self) -> AsyncIterator[list[ReplyToken]]:
        async with self._changing:
            tokens = await self._stored()
            yield tokens
            await self._account.save("tokens", {"latest": [asdict(each) for each in tokens[-_KEPT:]]})

    async def add(self, message: Inbound, reply: str, quote: str) -> None:
        until = min(message.at, time.time()) + _REPLY_SECONDS if reply else 0
        async with self._changed() as tokens:
            if not any((each.message, each.reply) == (message.id, reply) for each in tokens):  # an edit brings another
                tokens.append(ReplyToken(message.place.chat, message.id, reply, quote, until))

    async def claim(self, chat: str, post: Post) -> ReplyToken | None:
        """A post that is tried again keeps to its way: LINE could not match a reply with an earlier push."""
        async with self._changed() as tokens:
            wanted = post.key if post.again else ""
            token = next((t for t in tokens if (t.chat, t.post) == (chat, wanted) and t.until > time.time()), None)
            if token:
                token.post = post.key
        return token

    async def void(self, token: ReplyToken) -> None:
        async with self._changed() as tokens:
            for each in tokens:
                if each.message == token.message:
                    each.until = 0

    async def quote(self, message_id: str) -> str:
        return next((each.quote for each in await self._stored() if each.message == message_id), "")
