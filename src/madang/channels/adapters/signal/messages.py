"""Signal's messages, in and out. A message is named by its time and its author: `<milliseconds>:<number or uuid>`."""

import json
from collections.abc import Iterator, Sequence

from madang.channels.adapters.signal import direct_place, group_place
from madang.channels.contract import Attachment, Author, Inbound, Part, Quote
from madang.channels.render import Format, Run, utf8_bytes, utf16_units
from madang.channels.render.mentions import with_spans_replaced
from madang.channels.render.runs import spell_out_links
from madang.core.codec import Json

LONG_TEXT = "text/x-signal-plain"  # an attachment that holds the whole of a long message
_CONTENT = ("message", "attachments", "sticker", "contacts", "pollCreate")
_KNOWN = {
    *_CONTENT,
    *("quote", "mentions", "previews", "textStyles", "groupInfo", "storyContext", "groupCallUpdate"),
    *("reaction", "remoteDelete", "adminDelete", "pollVote", "pollTerminate", "pinMessage", "unpinMessage"),
}


def _write(runs: Sequence[Run]) -> str:
    """Styles travel beside the text, as ranges of UTF-16 units. A format writes a string, so the pair is JSON."""
    text = ""
    ranges = []
    for run in spell_out_links(runs):
        style = run.style
        marks = {
            "BOLD": style.bold,
            "ITALIC": style.italic or style.quote,
            "STRIKETHROUGH": style.strike,
            "MONOSPACE": style.code or style.fence is not None,
        }
        ranges += [f"{utf16_units(text)}:{utf16_units(run.text)}:{name}" for name, on in marks.items() if on]
        text += run.text
    return json.dumps([text, ranges])


# Past 2,000 bytes, Signal folds a text into an attachment.
_FORMAT = Format(_write, limit=2000, measure=lambda written: utf8_bytes(json.loads(written)[0]))


def parts_of(markdown: str, limit: int | None) -> list[Part]:
    pairs = map(json.loads, _FORMAT.within(limit).split(markdown))
    return [Part(text, {"textStyle": ranges} if ranges else {}) for text, ranges in pairs]


def read_message(envelope: Json, data: Json, person: str, quoted_person: str, me: str) -> Inbound:
    group = data.get("groupInfo")
    mentions = data.get("mentions") or ()
    own = [each for each in mentions if each.get("number") == me]
    # A mention is one placeholder character in the text.
    names = [(m["start"], m["length"], "" if m in own and not m["start"] else f"@{m.get('name')}") for m in mentions]
    text = with_spans_replaced(data.get("message") or "", names).strip()
    quote = None
    if quoted := data.get("quote"):
        author = me if quoted_person == me else quoted.get("authorUuid") or quoted_person
        quote = Quote(f"{quoted['id']}:{author}", Author(quoted_person), quoted.get("text") or "")
    return Inbound(
        f"{data['timestamp']}:{envelope.get('sourceUuid') or person}",
        group_place(group["groupId"], group.get("groupName") or "") if group else direct_place(person),
        Author(person, envelope.get("sourceName") or ""),
        text,
        # `timestamp` is whatever the sender's phone says.
        (envelope.get("serverReceivedTimestamp") or data["timestamp"]) / 1000,
        mentioned=bool(own),
        mentions_others=len(own) < len(mentions),
        quote=quote,
        attachments=tuple(map(_attachment, data.get("attachments") or ())),
        shared="\n".join(_shared(data)),
        unknown=", ".join(_unknown(data)),
    )


def has_content(data: Json) -> bool:
    """False for a reaction, a vote, a deletion or a change of settings."""
    return any(data.get(key) for key in _CONTENT) or bool(_unknown(data))


def _unknown(data: Json) -> list[str]:
    return [key for key, value in data.items() if isinstance(value, dict | list) and value and key not in _KNOWN]


def _shared(data: Json) -> Iterator[str]:
    for card in data.get("contacts") or ():
        names = card.get("name") or {}
        name = " ".join(filter(None, map(names.get, ("given", "middle", "family"))))
        ways = (each.get("value") for key in ("phone", "email") for each in card.get(key) or ())
        parts = (name or names.get("nickname") or names.get("display"), card.get("organization"), *ways)
        yield f"[Contact: {', '.join(filter(None, parts))}]"
    if poll := data.get("pollCreate"):
        yield f"[Poll: {poll['question']} ({' / '.join(poll['options'])})]"
    if data.get("sticker"):
        yield "[Sticker]"


def _attachment(file: Json) -> Attachment:
    media_type = file.get("contentType") or ""
    name = file.get("filename") or file["id"]  # the id ends in the type's suffix
    voice = file.get("isVoiceNote", media_type.startswith("audio/") and not file.get("filename"))
    return Attachment(file["id"], name, media_type, file.get("size"), bool(voice))
