"""Block Kit blocks and attachment cards as text, in Slack's own markup."""

import html
from collections.abc import Iterable
from typing import Any

from madang.core.codec import Json

_INLINE = ("rich_text_section", "rich_text_preformatted", "rich_text_quote")
_PARTS = ("title", "subtitle", "text", "description", "body", "fields", "elements", "accessory")


def blocks_text(blocks: Iterable[Json]) -> str:
    return _lines(map(_text, blocks))


def tables_text(holder: Json) -> str:
    """A message's `text` leaves out its tables."""
    return blocks_text(block for block in holder.get("blocks", ()) if "rows" in block)


def card_text(card: Json) -> str:
    """An app's attachment, or a forwarded message."""
    fields = (f"{field.get('title', '')}: {field.get('value', '')}" for field in card.get("fields", ()))
    blocks = [*card.get("blocks", ())]
    blocks += [block for each in card.get("message_blocks", ()) for block in each["message"].get("blocks", ())]
    if card.get("text"):  # rich text says the same again
        blocks = [block for block in blocks if block["type"] != "rich_text"]
    parts = (card.get("pretext"), card.get("title"), card.get("text"), *fields, blocks_text(blocks))
    text = _lines(parts) or card.get("fallback", "")
    return f"{card['author_name']}: {text}" if card.get("is_share") and card.get("author_name") else text


def _lines(parts: Iterable[str | None]) -> str:
    return "\n".join(filter(None, parts))


def _text(node: Any) -> str:
    match node:
        case str():
            return html.escape(node, quote=False)
        case list():
            return blocks_text(node)
        case {"type": "mrkdwn", "text": str(text)}:
            return text
        case {"rows": rows}:
            return _lines(f"| {' | '.join(map(_cell, row))} |" for row in rows)
        case {"type": "link", "url": url}:
            return f"<{url}|{_text(node.get('text'))}>"
        case {"type": "user", "user_id": user}:
            return f"<@{user}>"
        case {"type": "channel", "channel_id": channel}:
            return f"<#{channel}>"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"type": "image"}:
            return f"[Image: {_text(node.get('alt_text'))}]"
        case {"type": "rich_text_list", "elements": items}:
            return _lines(f"- {_text(item)}" for item in items)
        case {"type": kind, "elements": elements} if kind in _INLINE:
            return "".join(map(_text, elements))
        case dict():
            return _lines(_text(node.get(key)) for key in _PARTS) or _text(str(node.get("value", "")))
    return ""


def _cell(cell: Json | None) -> str:
    return " ".join(_text(cell).split())
