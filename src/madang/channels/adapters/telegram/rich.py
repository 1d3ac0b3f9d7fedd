"""Telegram's rich messages (Bot API 10.1) as Markdown. The SDK does not know them, and hands them over as JSON."""

from collections.abc import Iterator
from typing import Any

from madang.core.codec import Json


def rich_nodes(node: Any) -> Iterator[Json]:
    """Every object in a rich message, for its mentions and files."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from rich_nodes(child)


def rich_text(parent: Json) -> str:
    return "\n\n".join(filter(None, map(_block, parent.get("blocks", ()))))


def _block(block: Json) -> str:
    """A block of a kind that is not named here still gives the words that it holds."""
    body = _inline(block) or rich_text(block)
    match block["type"]:
        case "heading":
            body = f"{'#' * min(block['size'], 6)} {body}"
        case "pre":
            body = f"```{block.get('language', '')}\n{body}\n```"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            body = "> " + body.replace("\n", "\n> ")
        case "list":
            body = "\n".join(map(_item, block["items"]))
        case "table":
            body = "\n".join(f"| {' | '.join(map(_inline, row))} |" for row in block["cells"])
        case "map":
            body = f"[Location: {block['location']['latitude']}, {block['location']['longitude']}]"
        case "buttons":
            body = " / ".join(map(_inline, block["buttons"]))
    summary, caption, credit = (_inline(block.get(key)) for key in ("summary", "caption", "credit"))
    return "\n".join(filter(None, (summary, body, caption, credit)))


def _item(item: Json) -> str:
    box = ("[x] " if item.get("is_checked") else "[ ] ") if item.get("has_checkbox") else ""
    return f"{item['label'] or '-'} {box}" + rich_text(item).replace("\n", "\n  ")


def _inline(text: Any) -> str:
    if isinstance(text, list):
        return "".join(map(_inline, text))
    if not isinstance(text, dict):
        return str(text or "")
    words = _inline(text.get("text") or text.get("expression") or text.get("alternative_text") or text.get("button"))
    if text.get("type") == "strikethrough":
        return f"~~{words}~~"
    return f"[{words}]({text['url']})" if text.get("url") else words
