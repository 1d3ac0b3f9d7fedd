"""Markdown for a terminal, as it streams."""

import shutil
from collections.abc import Sequence
from itertools import zip_longest

from markdown_it.tree import SyntaxTreeNode
from wcwidth import center, ljust, rjust, width

from madang.channels.render.layout import inline_runs, parse, records, table_rows
from madang.channels.render.runs import Style
from madang.cli.chat.styles import styled, styled_code, styled_runs, wrapped

_HEADINGS = {"h1": "bold underline magenta", "h2": "bold magenta"}
_ALIGNMENTS = {"text-align:right": rjust, "text-align:center": center}
_GAP = "  "
_NARROWEST_COLUMN = 8  # a table that needs narrower ones is shown row by row


def rendered(text: str) -> str:
    source, tokens = parse(text)
    lines = _Page(source.split("\n")).blocks(SyntaxTreeNode(tokens).children, _columns())
    # Markup with nothing in it, such as a lone "#", is still what was said.
    return "\n".join(lines) + "\n" if any(lines) else aside(source.strip(), "")


def aside(text: str, style: str = "dim") -> str:
    return "\n".join(wrapped(styled(text, style), _columns())) + "\n"


def split_finished(text: str) -> tuple[str, str]:
    """The blocks that further text cannot change, and the block still being written."""
    lines = text.split("\n")
    cut = 0
    fenced = False
    for number, line in enumerate(lines[:-1]):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if not fenced and not line.strip() and lines[number + 1][:1].strip():
            cut = number + 1
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])


def _columns() -> int:
    return shutil.get_terminal_size().columns - 1


class _Page:
    """Each method gives the lines of a block, none of them wider than `room`."""

    def __init__(self, source: list[str]) -> None:
        self._source = source

    def blocks(self, nodes: Sequence[SyntaxTreeNode], room: int, *, tight: bool = False) -> list[str]:
        lines: list[str] = []
        for node in nodes:
            lines += [""] if lines and not tight else []
            lines += self._block(node, room)
        return lines

    def _block(self, node: SyntaxTreeNode, room: int) -> list[str]:
        match node.type:
            case "bullet_list" | "ordered_list":
                return self._list(node, room)
            case "blockquote":
                return [styled("▌ ", "magenta") + line for line in self.blocks(node.children, room - 2) or [""]]
            case "fence" | "code_block":
                code = styled_code(node.content.strip("\n"), "".join(node.info.split()[:1]))
                return ["  " + line for line in wrapped(code, room - 2, keep_spaces=True)]
            case "hr":
                return [styled("─" * room, "dim")]
            case "table":
                return self._table(node, room)
        style = _HEADINGS.get(node.tag, "bold") if node.type == "heading" else ""
        return wrapped(styled_runs(inline_runs(node.to_tokens()[1], Style()), style), room)

    def _list(self, node: SyntaxTreeNode, room: int) -> list[str]:
        first = int(node.attrs.get("start", 1))
        markers = [f"{first + at}. " if node.tag == "ol" else "• " for at in range(len(node.children))]
        indent = len(markers[-1])
        tight = all(block.hidden for item in node.children for block in item.children if block.type == "paragraph")
        lines: list[str] = []
        for marker, item in zip(markers, node.children, strict=True):
            head, *rest = self.blocks(item.children, room - indent, tight=tight) or [""]
            lines += [""] if lines and not tight else []
            lines += [styled(marker.rjust(indent), "yellow") + head, *(" " * indent + line for line in rest)]
        return lines

    def _table(self, node: SyntaxTreeNode, room: int) -> list[str]:
        source = "\n".join(self._source[slice(*node.map or (0, 0))])
        if not (rows := table_rows(source, node.to_tokens(), Style())):
            return wrapped(styled(source), room)
        cells = [[styled_runs(cell, "" if at else "bold") for cell in row] for at, row in enumerate(rows)]
        natural = [max(map(width, column)) for column in zip(*cells, strict=True)]
        if not (sizes := _fitted(natural, room - len(_GAP) * (len(natural) - 1))):
            return wrapped(styled_runs(records(rows, Style())), room)
        headings = node.children[0].children[0].children
        pads = [_ALIGNMENTS.get(str(heading.attrs.get("style")), ljust) for heading in headings]
        lines: list[str] = []
        for at, row in enumerate(cells):
            lines += [""] if at > 1 and sizes != natural else []  # rows of several lines need parting
            for pieces in zip_longest(*map(wrapped, row, sizes), fillvalue=""):
                padded = (pad(piece, size) for pad, piece, size in zip(pads, pieces, sizes, strict=True))
                lines.append(_GAP.join(padded).rstrip(" "))
            lines += [] if at else [styled(_GAP.join("─" * size for size in sizes), "dim")]
        return lines


def _fitted(natural: list[int], room: int) -> list[int] | None:
    """Column widths that fit, taken from the widest columns first."""
    for most in range(max(room, _NARROWEST_COLUMN), _NARROWEST_COLUMN - 1, -1):
        if sum(sizes := [min(size, most) for size in natural]) <= room:
            return sizes
    return None
