"""A room's event as a message. A server does not check an event's content, so any field may hold anything."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from madang.channels.contract import Attachment, Author, Inbound, Place
from madang.core.codec import Json, storable

BOT_MARK = "madang.bot"  # lets one persona tell another's words from a person's
_MEDIA = ("m.image", "m.file", "m.audio", "m.video")
_GALLERIES = ("m.gallery", "dm.filament.gallery")  # MSC4274
_UNSTABLE_POLL = "org.matrix.msc3381.poll.start"
MESSAGE_TYPES = ("m.room.message", "m.sticker", "m.poll.start", _UNSTABLE_POLL)
_FORWARD_MARKS = ("m.forwarded", "com.famedly.app.forwarded")  # MSC2723, which only some clients follow
_QUOTED_LINES = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n")
_PILL = re.compile(r"matrix\.to/#/((?:@|%40)[^\"'?>\s]+)")


def value_at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    return storable(found) if isinstance(found := value_at(value, *keys), str) else ""


def list_at(value: Any, *keys: str) -> list[Any]:
    return found if isinstance(found := value_at(value, *keys), list) else []


def is_event(value: Any) -> bool:
    """Whether it has what the rest of this package takes for granted."""
    named = all(text_at(value, key) and text_at(value, key) == value[key] for key in ("type", "event_id", "sender"))
    return named and isinstance(value.get("origin_server_ts"), int | float)


def related(event: Json, kind: str) -> str:
    """The event that this one is a thread's reply to, an edit of, and so on."""
    relation = value_at(event, "content", "m.relates_to")
    return _event_id(relation) if text_at(relation, "rel_type") == kind else ""


def replied_to(event: Json) -> str:
    relation = value_at(event, "content", "m.relates_to")
    return "" if value_at(relation, "is_falling_back") else _event_id(value_at(relation, "m.in_reply_to"))


def _event_id(relation: Any) -> str:
    found = re.fullmatch(r"\$[!-~]{1,254}", text_at(relation, "event_id"))
    return found[0] if found else ""


def envelope(event: Json, place: Place, names: Mapping[str, str]) -> Inbound:
    """All that can be said of an event without reading it."""
    sender = event["sender"]
    content = event.get("content")
    bot = text_at(content, "msgtype") == "m.notice" or bool(value_at(content, BOT_MARK))
    place = replace(place, thread=related(event, "m.thread") or None)
    author = Author(sender, names.get(sender, ""), bot=bot)
    return Inbound(event["event_id"], place, author, "", event["origin_server_ts"] / 1000)


def message_of(event: Json, place: Place, names: Mapping[str, str], me: str) -> Inbound | None:
    """None for an edit, a deleted message, and whatever is no message."""
    content = event.get("content")
    kind = text_at(content, "msgtype")
    text = text_at(content, "body")
    if event["type"] not in MESSAGE_TYPES or related(event, "m.replace"):
        return None
    message = envelope(event, place, names)
    if shared := _shared(event["type"], content):
        return replace(message, shared=shared)
    if not (kind or text):
        return None
    files: tuple[Attachment, ...] = ()
    if kind in _MEDIA:  # the body is a caption only if the name is given apart
        files = (_attachment(event["content"]),)
        text = "" if text == files[0].name else text
        # Most clients send each file of a selection as an event of its own.
        message = replace(message, batch=None if kind == "m.audio" else "")
    elif kind in _GALLERIES:
        files = tuple(_attachment(item) for item in list_at(content, "itemtypes") if isinstance(item, dict))
    elif not text and kind not in ("m.text", "m.notice", "m.emote"):  # any other kind's body stands in for it
        return replace(message, unknown=kind)
    elif kind == "m.emote":
        text = f"* {message.author.name or message.author.id} {text}"
    elif text_at(content, "m.relates_to", "m.in_reply_to", "event_id"):
        text = _QUOTED_LINES.sub("", text)
    if any(value_at(content, key) is not None for key in _FORWARD_MARKS):
        return replace(message, forwarded=text, attachments=files)
    called = _mentioned(content, text, me)
    if me in called:
        own = "|".join(re.escape(name) for name in (me, names.get(me)) if name)
        text = re.sub(rf"\A@?(?:{own})(?:[:,]\s*|\s+|\Z)", "", text)
    return replace(
        message,
        text=text,
        mentioned=me in called,
        mentions_others=bool(called - {me}),
        mentions=tuple(sorted(map(storable, called))),
        attachments=files,
    )


def _shared(event_type: str, content: Any) -> str:
    body = text_at(content, "body")
    if event_type == "m.sticker":
        return body and f"[Sticker: {body}]"
    if text_at(content, "msgtype") == "m.location":
        return f"[Location: {body}, {text_at(content, 'geo_uri')}]"
    if poll := value_at(content, _UNSTABLE_POLL) or value_at(content, "m.poll"):
        answers = " / ".join(map(_label, list_at(poll, "answers")))
        return f"[Poll: {_label(value_at(poll, 'question'))} ({answers})]"
    return ""


def _label(holder: Any) -> str:
    return text_at(holder, "org.matrix.msc1767.text") or text_at(next(iter(list_at(holder, "m.text")), None), "body")


def _mentioned(content: Any, text: str, me: str) -> set[str]:
    listed = value_at(content, "m.mentions", "user_ids")
    called = {user for user in listed if isinstance(user, str)} if isinstance(listed, list) else set()
    if value_at(content, "m.mentions") is None:  # an older client
        called |= {unquote(user) for user in _PILL.findall(text_at(content, "formatted_body").split("</mx-reply>")[-1])}
    return called | {me} if re.search(rf"{re.escape(me)}(?![\w-]|\.\w)", text, re.ASCII) else called


def _attachment(content: Json) -> Attachment:
    sealed = content.get("file")
    size = value_at(content, "info", "size")
    ref = {"url": text_at(sealed, "url") or text_at(content, "url")}
    if sealed:  # its key opens this file alone, which is then stored in the clear
        ref |= {"key": text_at(sealed, "key", "k"), "iv": text_at(sealed, "iv")}
        ref |= {"hash": text_at(sealed, "hashes", "sha256")}
    return Attachment(
        json.dumps(ref),
        text_at(content, "filename") or text_at(content, "body"),
        text_at(content, "info", "mimetype"),
        size if isinstance(size, int) else None,
        voice="org.matrix.msc3245.voice" in content,
    )
