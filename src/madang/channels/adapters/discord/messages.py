"""Discord's messages as the gateway's."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from discord import MessageType

from madang.channels.contract import Attachment, Author, Inbound, Place, Quote
from madang.core.codec import Json

_EPOCH_MS = 1_420_070_400_000
_SPOKEN_TYPES = (0, 19)  # a message and a reply; the others are notices
_KNOWN_TYPES = {each.value for each in MessageType}
VOICE_FLAG = 1 << 13
_MENTION = re.compile(r"<@[!&]?(\d+)>")


def moment_of(snowflake: str) -> float:
    return ((int(snowflake) >> 22) + _EPOCH_MS) / 1000


def author_of(user: Json, member: Json | None = None) -> Author:
    member = member or {}
    name = member.get("nick") or user.get("global_name") or user["username"]
    return Author(user["id"], name, user["username"], bot=bool(user.get("bot")), roles=tuple(member.get("roles", ())))


def is_spoken(message: Json) -> bool:
    return message["type"] in _SPOKEN_TYPES or message["type"] not in _KNOWN_TYPES


def read_message(message: Json, place: Place, member: Json | None, mine: Collection[str]) -> Inbound:
    """`mine` holds the bot's id and its own role's, which the mention picker offers under the same name."""
    # From the text, since the `mentions` list also has whoever is being replied to.
    named = set(_MENTION.findall(message["content"]))
    parent = message.get("referenced_message")
    return replace(
        _content(message, place, mine),
        author=author_of(message["author"], member),
        mentioned=not named.isdisjoint(mine),
        mentions_others=bool(named.difference(mine)),
        mentions=tuple(sorted(named)),
        quote=_quote(parent, place) if parent else None,
        batch="" if _forwarded(message) else None,  # a forward's comment follows as a message of its own
    )


def _content(message: Json, place: Place, mine: Collection[str]) -> Inbound:
    originals = _forwarded(message)
    read = Inbound(
        id=message["id"],
        place=place,
        author=author_of(message["author"]),
        text=_text(message, mine),
        at=moment_of(message["id"]),
        attachments=tuple(file for each in (message, *originals) for file in _attachments(each)),
        forwarded="\n".join(f"{_text(x, ())}\n{_shared(x)}".strip() for x in originals) if originals else None,
        shared=_shared(message),
    )
    return read if read.whole_text or read.attachments else replace(read, unknown=f"message type {message['type']}")


def _quote(parent: Json, place: Place) -> Quote:
    read = _content(parent, place, ())
    return Quote(read.id, read.author, read.whole_text, read.attachments)


def _shared(message: Json) -> str:
    lines = [f"[Sticker {sticker['name']}]" for sticker in message.get("sticker_items", ())]
    if poll := message.get("poll"):
        answers = " / ".join(answer["poll_media"].get("text", "") for answer in poll["answers"])
        lines.append(f"[Poll: {poll['question'].get('text', '')} ({answers})]")
    return "\n".join(lines)


def _displayed(parent: Json) -> Iterator[str]:
    """The text of a message that is laid out in components."""
    for component in parent.get("components", ()):
        yield component.get("content", "")
        yield from _displayed(component)


def _forwarded(message: Json) -> list[Json]:
    return [snapshot["message"] for snapshot in message.get("message_snapshots") or ()]


def _text(message: Json, mine: Collection[str]) -> str:
    text: str = message.get("content", "")
    if (leading := _MENTION.match(text)) and leading[1] in mine:
        text = text[leading.end() :].lstrip(" \n,:") or text
    names = {user["id"]: author_of(user, user.get("member")).name for user in message.get("mentions", ())}
    text = _MENTION.sub(lambda found: f"@{names[found[1]]}" if found[1] in names else found[0], text)
    lines = [
        re.sub(r"<a?(:\w+:)\d+>", r"\1", text),
        *_displayed(message),
        # A rich embed is how bots and webhooks write; the other kinds only preview a link that is in the text.
        *(_embed(embed) for embed in message.get("embeds", ()) if embed.get("type") == "rich"),
    ]
    return "\n".join(filter(None, lines))


def _embed(embed: Json) -> str:
    fields = (f"{field['name']}: {field['value']}" for field in embed.get("fields", ()))
    return "\n".join(filter(None, (embed.get("title"), embed.get("description"), *fields)))


def _attachments(message: Json) -> Sequence[Attachment]:
    voice = bool(message.get("flags", 0) & VOICE_FLAG)
    return [
        Attachment(file["url"], file["filename"], file.get("content_type", "").split(";")[0], file["size"], voice)
        for file in message.get("attachments", ())
    ]
