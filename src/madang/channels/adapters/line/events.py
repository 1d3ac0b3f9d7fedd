"""LINE's webhook events as messages."""

from dataclasses import replace

from madang.channels.adapters.line import place_of
from madang.channels.calls import MALFORMED
from madang.channels.contract import Attachment, Author, Inbound
from madang.channels.render.mentions import with_spans_replaced
from madang.core.codec import Json

_FILE_NAMES = {"image": "image.jpg", "video": "video.mp4", "audio": "audio.m4a", "file": "file"}


def read_message(event: Json) -> Inbound:
    source = event["source"]
    content = event["message"]
    place = place_of(source.get("groupId") or source.get("roomId") or source["userId"])
    # In a group, LINE can withhold who wrote.
    author = Author(source["userId"]) if source.get("userId") else Author("unknown", verified=False)
    message = Inbound(content["id"], place, author, "", event["timestamp"] / 1000)
    try:
        return _filled(message, content)
    except MALFORMED:  # a known kind whose form has changed
        return replace(message, unknown=content["type"])


def _filled(message: Inbound, content: Json) -> Inbound:
    kind = content["type"]
    if kind == "text":
        mentions = content.get("mention", {}).get("mentionees", ())
        own = [each for each in mentions if each.get("isSelf")]
        leading = [(0, each["length"], "") for each in own if each["index"] == 0]
        text = with_spans_replaced(content["text"], leading).strip()
        return replace(message, text=text, mentioned=bool(own), mentions_others=len(own) < len(mentions))
    if kind == "sticker":
        words = content.get("text") or ", ".join(content.get("keywords", ())[:5])
        return replace(message, shared=f"[Sticker {words}]")
    if kind == "location":
        where = (content.get("title"), content.get("address"), f"{content['latitude']}, {content['longitude']}")
        return replace(message, shared=f"[Location: {', '.join(filter(None, where))}]")
    if album := content.get("imageSet"):
        message = replace(message, batch=album["id"], batch_size=album.get("total"), batch_index=album.get("index", 0))
    if address := content.get("contentProvider", {}).get("originalContentUrl"):
        return replace(message, shared=f"[{kind}: {address}]")
    if kind in _FILE_NAMES:
        name = content.get("fileName") or _FILE_NAMES[kind]
        file = Attachment(content["id"], name, size=content.get("fileSize"), voice=kind == "audio")
        return replace(message, attachments=(file,))
    return replace(message, unknown=kind)
