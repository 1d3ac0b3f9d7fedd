"""Markdown as a tree of plain data, from which the page builds elements. No HTML is ever sent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

_LONGEST = 100_000


def tree_of(text: str) -> list[Any]:
    """Each node is a string, or `{tag, children}` with `href` or `start`."""
    from markdown_it.tree import SyntaxTreeNode

    from madang.channels.render.parser import parser

    if len(text) <= _LONGEST:
        with suppress(RecursionError):
            return list(_inside(SyntaxTreeNode(parser().parse(text))))
    return [{"tag": "pre", "children": [text]}]


def _inside(parent: "SyntaxTreeNode") -> Iterator[Any]:
    for node in parent.children:
        match node.type:
            case "text":
                yield node.content
            case "inline":
                yield from _inside(node)
            case "fence" | "code_block":
                yield {"tag": "pre", "children": [node.content]}
            case "code_inline":
                yield {"tag": "code", "children": [node.content]}
            case "image":  # fetching it would tell its host whatever the model put in the URL
                yield {"tag": "a", "href": node.attrs["src"], "children": [node.content or node.attrs["src"]]}
            case _:
                kept = {name: value for name, value in node.attrs.items() if name in ("href", "start")}
                yield {"tag": node.tag, **kept, "children": list(_inside(node))}
