"""What Meta delivers: its handshake, people's messages, and word of posts that failed."""

import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from aiohttp import web

from madang.channels.adapters.common.buttons import ButtonCodes
from madang.channels.adapters.common.phones import person_id, phone_number
from madang.channels.adapters.common.reading import skipping_malformed
from madang.channels.adapters.whatsapp import WhatsAppSettings, place_of
from madang.channels.adapters.whatsapp.api import explained
from madang.channels.calls import MALFORMED, SignedWebhook
from madang.channels.contract import Account, Attachment, Author, Inbound
from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.system.http import same_secret

log = logging.getLogger(__name__)
_MEDIA = ("image", "audio", "video", "document", "sticker")
_IN_ALBUMS = ("image", "video", "document")
# `media_placeholder` announces an album, whose pictures follow.
_NOTICES = ("reaction", "system", "request_welcome", "edit", "revoke", "pin", "poll_update", "media_placeholder")
_SAMPLE_NUMBER_ID = "123456123"
# A Meta app has one webhook address for all its numbers, so an account is also handed its siblings' messages.
_listening: dict[tuple[str | None, ...], "WhatsAppWebhook"] = {}


class WhatsAppWebhook:
    """Handles what Meta delivers for one number."""

    def __init__(self, account: Account[WhatsAppSettings], buttons: ButtonCodes) -> None:
        self._account = account
        self._buttons = buttons
        self._signed = SignedWebhook(account, "X-Hub-Signature-256", self._signature, "appSecret", self._take)

    @contextmanager
    def serving(self) -> Iterator[None]:
        account = self._account
        key = self._key(account.settings.phone_number_id)
        with account.serve(account.settings.webhook_path or f"/channels/whatsapp/{account.id}", self._answer):
            _listening[key] = self
            try:
                yield
            finally:
                if _listening.get(key) is self:
                    del _listening[key]

    def _key(self, number_id: str | None) -> tuple[str | None, ...]:
        return self._account.settings.api_root, self._account.settings.app_secret, number_id

    def _signature(self, body: bytes) -> str:
        return "sha256=" + hmac.digest((self._account.settings.app_secret or "").encode(), body, "sha256").hex()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        if request.method != "GET":
            return await self._signed(request)
        asked = request.query
        if asked.get("hub.mode") == "subscribe" and same_secret(
            asked.get("hub.verify_token"), self._account.settings.verify_token
        ):
            return web.Response(text=asked.get("hub.challenge", ""))
        return web.json_response({"error": "hub.verify_token must equal the account's verifyToken."}, status=403)

    async def _take(self, body: Json) -> None:
        changes = [change for entry in body["entry"] for change in entry.get("changes", ())]
        strays = set()
        for value in (change["value"] for change in changes if change["field"] == "messages"):
            number_id = value["metadata"]["phone_number_id"]
            if webhook := _listening.get(self._key(number_id)):
                await webhook._take_own(value)
            elif number_id == _SAMPLE_NUMBER_ID:
                log.info("The test event from Meta's dashboard has arrived, so the webhook works.")
            elif value.get("messages"):
                strays.add(number_id)
        if strays:
            raise MadangError(f"No running account of this Meta app has the phoneNumberId {', '.join(strays)}.")

    async def _take_own(self, value: Json) -> None:
        for message in sorted(value.get("messages", ()), key=lambda each: str(each.get("timestamp"))):
            with skipping_malformed(self._account, "A WhatsApp message"):
                await self._receive(message, value.get("contacts", []))
        for status in (each for each in value.get("statuses", ()) if each.get("status") == "failed"):
            person = await self._person(status.get("recipient_id"), status.get("recipient_user_id"))
            await self._account.bounced(person, status["id"], explained((status.get("errors") or [{}])[0]))
        for problem in value.get("errors", ()):
            self._account.warn(explained(problem))

    async def _person(self, number: str | None, scoped_id: str | None) -> str:
        return await person_id(self._account, phone_number(number or ""), scoped_id)

    async def _receive(self, message: Json, contacts: list[Json]) -> None:
        number = message.get("from")
        scoped_id = message.get("from_user_id")
        person = await self._person(number, scoped_id)
        ids = {number, scoped_id} - {None}
        profile: Json = next((c.get("profile", {}) for c in contacts if ids & {c.get("wa_id"), c.get("user_id")}), {})
        author = Author(person, profile.get("name", ""), profile.get("username", ""))
        inbound = Inbound(message["id"], place_of(person), author, "", float(message["timestamp"]))
        kind = message["type"]
        skip = ""
        content = message.get(kind, {})
        if message.get("group_id"):
            skip = "It was written in a WhatsApp group, and groups are not supported."
        elif kind == "interactive" and (button := content.get("button_reply")):
            command = await self._buttons.command(button["id"])
            inbound = replace(inbound, text=command or "", mentioned=True, pressed=True)
            skip = "" if command else "It is a press of a button that is too old."
        elif (name := content.get("type", kind) if kind == "unsupported" else kind) in _NOTICES:
            skip = f"It is a WhatsApp message of the type {name!r}, which starts no turn."
        else:
            try:
                inbound = _filled(inbound, kind, content) or replace(inbound, unknown=name)
            except MALFORMED:  # a known kind whose form has changed
                inbound = replace(inbound, unknown=name)
        context = message.get("context", {})
        if context.get("forwarded") or context.get("frequently_forwarded"):
            inbound = replace(inbound, text="", forwarded=inbound.text, batch="")
        if not inbound.pressed and (quoted := context.get("id")):
            inbound = replace(inbound, quote=await self._account.recall(person, quoted))
        await self._account.receive(inbound, skip=skip)


def _attachment(kind: str, media: Json) -> Attachment:
    media_type = media.get("mime_type", "").partition(";")[0]
    name = media.get("filename") or f"{kind}.{media_type.partition('/')[2] or 'bin'}"
    return Attachment(media["id"], name, media_type, voice=bool(media.get("voice")))


def _filled(message: Inbound, kind: str, content: Any) -> Inbound | None:
    """None for a kind that is not known."""
    match kind:
        case "text":
            return replace(message, text=str(content["body"]))
        case "button":
            return replace(message, text=str(content["text"]))
        case "location":
            where = (content.get("name"), content.get("address"), f"{content['latitude']}, {content['longitude']}")
            return replace(message, shared=f"[Location: {', '.join(filter(None, where))}]")
        case "contacts":
            return replace(message, shared="\n".join(map(_contact, content)))
        case _ if kind in _MEDIA:
            return replace(
                message,
                text=content.get("caption", ""),
                attachments=(_attachment(kind, content),),
                shared="[Sticker]" if kind == "sticker" else "",
                batch="" if kind in _IN_ALBUMS else None,
            )
    return None


def _contact(card: Json) -> str:
    numbers = (each.get("phone") for each in card.get("phones", ()))
    mails = (each.get("email") for each in card.get("emails", ()))
    return f"[Contact: {', '.join(filter(None, (card.get('name', {}).get('formatted_name'), *numbers, *mails)))}]"
