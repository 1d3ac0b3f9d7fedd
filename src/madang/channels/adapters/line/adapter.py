"""One LINE Official Account. A post goes as a free reply while a token lasts, and otherwise as a push."""

import asyncio
import base64
import hmac
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from madang.channels.adapters.common.reading import skipping_malformed
from madang.channels.adapters.line import LineSettings
from madang.channels.adapters.line.api import LineApi, accepted, credential
from madang.channels.adapters.line.events import read_message
from madang.channels.adapters.line.tokens import ReplyToken, ReplyTokens
from madang.channels.calls import SignedWebhook
from madang.channels.contract import (
    Account,
    Attachment,
    Author,
    DeliveryError,
    Destination,
    Part,
    Place,
    Post,
)
from madang.channels.render import PLAIN, utf16_units
from madang.channels.render.link_buttons import plain_parts
from madang.core.codec import Json
from madang.core.delivery import TokenRefused
from madang.core.links import defanged

_FORMAT = replace(PLAIN, limit=5000)
_BUTTONS = 13
_BUTTON_LABEL = 20
_BUTTON_TEXT = 300
_MESSAGES = 5
_CARD_BUTTONS = 4


class LineAdapter:
    """Receives and sends for one LINE Official Account."""

    def __init__(self, account: Account[LineSettings]) -> None:
        self._account = account
        self._api = LineApi(account)
        self._tokens = ReplyTokens(account)

    async def run(self) -> None:
        account = self._account
        settings = self._account.settings
        secret = (await credential(settings.channel_secret, settings.secret_file, "secretFile")).encode()

        def sign(body: bytes) -> str:
            return base64.b64encode(hmac.digest(secret, body, "sha256")).decode()

        webhook = SignedWebhook(account, "X-Line-Signature", sign, "channelSecret", self._take)
        me = await self._me()
        usual = [f"/channels/line/{account.id}", *(["/line/webhook"] if account.id == "default" else [])]
        with ExitStack() as served:
            for path in [settings.webhook_path] if settings.webhook_path else usual:
                served.enter_context(account.serve(path, webhook))
            await account.ready(me)
            await asyncio.Future()

    async def _me(self) -> Author:
        try:
            bot = accepted(await self._api("GET", "info", seconds=10))
        except TokenRefused:
            raise
        except DeliveryError as error:
            # Messages can be received while the API is down, and LINE may never repeat one that is refused.
            self._account.warn(f"The channel access token was not checked. {error}")
            bot = {}
        return Author(bot.get("userId", "line"), bot.get("displayName", ""), bot.get("basicId", ""), bot=True)

    async def _take(self, body: Json) -> None:
        for event in body["events"]:
            with skipping_malformed(self._account, "A LINE event"):
                if event["type"] in ("message", "messageEdited"):
                    await self._receive(event)

    async def _receive(self, event: Json) -> None:
        message = replace(read_message(event), edited=event["type"] == "messageEdited")
        content = event["message"]
        chat = message.place.chat
        author = message.author
        if author.verified:
            message = replace(message, author=replace(author, name=await self._api.name_of(chat, author.id)))
        if quoted := content.get("quotedMessageId"):
            message = replace(message, quote=await self._account.recall(chat, quoted))
        await self._tokens.add(message, event.get("replyToken", ""), content.get("quoteToken", ""))
        standby = event.get("mode") == "standby"
        await self._account.receive(message, skip="LINE has given this chat to another module." if standby else "")

    def render(self, markdown: str) -> Sequence[Part]:
        return plain_parts(_FORMAT, markdown, self._account.settings)

    async def send(self, to: Destination, post: Post) -> str:
        messages = _messages(post)
        if to.reply_to and (quote := await self._tokens.quote(to.reply_to)):
            messages[0]["quoteToken"] = quote
        token = await self._tokens.claim(to.to, post)
        sent = await self._reply(token, messages, again=post.again) if token else None
        if sent is None:
            key = str(uuid.UUID(post.key.ljust(32, "0"), version=4))
            reply = await self._api("POST", "message/push", retry_key=key, json={"to": to.to, "messages": messages})
            sent = reply.body if reply.status == 409 else accepted(reply)  # 409: an earlier try was accepted
        return str(next((each["id"] for each in sent.get("sentMessages", ())), ""))

    async def _reply(self, token: ReplyToken, messages: list[Json], *, again: bool) -> Json | None:
        """None if the post has to be pushed."""
        reply = await self._api("POST", "message/reply", json={"replyToken": token.reply, "messages": messages})
        if reply.status != 400 or "reply token" not in str(reply.body.get("message")).lower():
            return accepted(reply)
        # A reply takes no retry key. But a token that is refused before its time was spent by the earlier try.
        if again and time.time() < token.until:
            return {}
        await self._tokens.void(token)
        return None

    async def typing(self, to: Destination) -> None:
        if to.to.startswith("U"):  # groups have no such sign
            accepted(await self._api("POST", "chat/loading/start", json={"chatId": to.to, "loadingSeconds": 5}))

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await self._api.content(attachment.ref, limit)

    async def can_see(self, person: str, place: Place) -> bool:
        if place.peer.kind == "direct":
            return place.peer.id == person
        return await self._api.profile(place.chat, person) is not None


def _messages(post: Post) -> list[Json]:
    """A quick reply types its command. Buttons that cannot be one are written out."""
    quick = [each for each in post.buttons if utf16_units(each.command) <= _BUTTON_TEXT][:_BUTTONS]
    others = "\n".join(f"{each.label}: `{each.command}`" for each in post.buttons if each not in quick)
    texts = [post.part.text, *_FORMAT.split(defanged(others))][:_MESSAGES]
    messages: list[Json] = [{"type": "text", "text": text} for text in texts]
    links = post.part.data.get("links", ())
    cards = [_link_card(links[start : start + _CARD_BUTTONS]) for start in range(0, len(links), _CARD_BUTTONS)]
    messages += cards[: _MESSAGES - len(messages)]
    if quick:
        actions = ({"type": "message", "label": each.label[:_BUTTON_LABEL], "text": each.command} for each in quick)
        messages[-1]["quickReply"] = {"items": [{"type": "action", "action": action} for action in actions]}
    return messages


def _link_card(links: Sequence[Sequence[str]]) -> Json:
    actions = [{"type": "uri", "label": label[:_BUTTON_LABEL], "uri": address} for label, address in links]
    return {"type": "template", "altText": "🔗", "template": {"type": "buttons", "text": "🔗", "actions": actions}}
