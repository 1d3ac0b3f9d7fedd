"""Lay the parser's tokens out as styled runs. Lists, headings and tables become text that any service can show."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from markdown_it.token import Token
from wcwidth import width

from madang.channels.render.parser import parser
from madang.channels.render.runs import Run, Style, merged, spell_out_links, text_of

_WIDEST_GRID = 60  # columns; a wider table wraps into a mess on a phone
_LANGUAGE = re.compile(r"[\w+#.-]{1,20}(?!\S)", re.ASCII)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_BREAK = re.compile(r" *<br ?/?> *", re.IGNORECASE)

Row = list[list[Run]]


def lay_out(markdown: str, *, monospace: bool) -> list[Run]:
    source, parsed = parse(markdown)
    page = _Page(source.split("\n"), monospace)
    tokens = iter(parsed)
    for token in tokens:
        page.add(token, tokens)
    # Markup with nothing in it, such as a lone "#", is still what was said.
    return merged(page.runs if text_of(page.runs).strip() else [Run(source)])


def parse(markdown: str) -> tuple[str, list[Token]]:
    """The text as it was parsed, and its tokens. There are none if it is nested so deep that some would be dropped."""
    source = re.sub(r"\r\n?", "\n", _LONE_SURROGATE.sub("\ufffd", markdown))
    tokens = parser().parse(source)
    for opening, cell in pairwise(tokens):
        if opening.type in ("th_open", "td_open"):  # a cell has no other way to break a line
            for part in cell.children or ():
                if part.type == "text":
                    part.content = _BREAK.sub("\n", part.content)
    return source, [] if any(token.level >= parser().options["maxNesting"] - 1 for token in tokens) else tokens


class _Page:
    def __init__(self, lines: list[str], monospace: bool) -> None:
        self.runs: list[Run] = []
        self._lines = lines
        self._monospace = monospace
        self._lists: list[int | None] = []  # the next number of each open list; None for bullets
        self._quotes = 0
        self._marker = ""
        self._tight = self._heading = False

    def add(self, token: Token, rest: Iterator[Token]) -> None:
        style = Style(quote=self._quotes > 0)
        match token.type:
            case "inline":
                self._block(inline_runs(token, replace(style, bold=self._heading)))
            case "fence" | "code_block":
                info = token.info.strip()
                language = found[0] if (found := _LANGUAGE.match(info)) else ""
                if caption := info.removeprefix(language).strip():
                    self._block([Run(caption, style)])
                self._block([Run(token.content.strip("\n"), Style(fence=language))])
            case "hr":
                self._block([Run("───", style)])
            case "table_open":
                self._block(self._table(token, list(takewhile(lambda t: t.type != "table_close", rest)), style))
            case "heading_open" | "heading_close":
                self._heading = token.nesting > 0
            case "blockquote_open" | "blockquote_close":
                self._quotes += token.nesting
            case "bullet_list_open" | "ordered_list_open":
                self._flush_marker()
                self._lists.append(int(token.attrs.get("start", 1)) if token.tag == "ol" else None)
            case "bullet_list_close" | "ordered_list_close":
                self._lists.pop()
                self._tight = bool(self._lists)
            case "list_item_open":
                number = self._lists[-1]
                self._marker = "   " * (len(self._lists) - 1) + ("• " if number is None else f"{number}. ")
                self._lists[-1] = None if number is None else number + 1
            case "list_item_close":
                self._flush_marker()

    def _flush_marker(self) -> None:
        """An item with no text of its own still shows its marker: "42." may be the whole answer."""
        if self._marker:
            self._block([])

    def _block(self, runs: list[Run]) -> None:
        runs = merged(runs)
        fenced = bool(runs) and runs[0].style.fence is not None
        if fenced:
            self._flush_marker()
        elif self._marker or (runs and self._lists):
            lead = self._marker or "   " * len(self._lists)
            runs.insert(0, Run(lead if runs else lead.rstrip(), Style(quote=self._quotes > 0)))
        if runs and self.runs:
            quoted = runs[0].style.quote and self.runs[-1].style.quote
            self.runs.append(Run("\n" if self._tight else "\n\n", Style(quote=quoted)))
        self.runs += runs
        self._marker = ""
        self._tight = bool(self._lists)

    def _table(self, opening: Token, tokens: list[Token], style: Style) -> list[Run]:
        source = "\n".join(self._lines[slice(*opening.map or (0, 0))])
        if not (rows := table_rows(source, tokens, style)):
            return [Run(source, Style(fence=""))]
        grid = _grid(rows)
        if self._monospace and "\n" not in "".join(grid) and max(map(width, grid)) <= _WIDEST_GRID:
            return [Run("\n".join(grid), Style(fence=""))]
        return records(rows, style)


def table_rows(source: str, tokens: Sequence[Token], style: Style) -> list[Row]:
    """Empty if the parser dropped cells that have no column."""
    rows: list[Row] = []
    for token in tokens:
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(inline_runs(token, style))
    return [] if _letters(source) > _letters("".join(token.content for token in tokens)) else rows


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def inline_runs(parent: Token, base: Style) -> list[Run]:
    runs: list[Run] = []
    styles = [base]
    label_start = 0
    for token in parent.children or ():
        style = styles[-1]
        match token.type:
            case "strong_open":
                styles.append(replace(style, bold=True))
            case "em_open":
                styles.append(replace(style, italic=True))
            case "s_open":
                styles.append(replace(style, strike=True))
            case "link_open":
                label_start = len(runs)
                styles.append(replace(style, link=str(token.attrs["href"])))
            case "link_close" if not text_of(runs[label_start:]).strip():
                runs.append(Run(style.link, styles.pop()))
            case "strong_close" | "em_close" | "s_close" | "link_close":
                styles.pop()
            case "code_inline":
                runs.append(Run(token.content, replace(style, code=True)))
            case "softbreak" | "hardbreak":
                runs.append(Run("\n", base))
            case "image":
                address = str(token.attrs["src"])
                runs.append(Run(token.content or address, replace(style, link=style.link or address)))
            case _:
                runs.append(Run(token.content, style))
    return runs


def _grid(rows: Sequence[Row]) -> list[str]:
    cells = [[text_of(spell_out_links(cell)) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * size for size in widths])
    return [
        "  ".join(cell + " " * (size - width(cell)) for cell, size in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def records(rows: Sequence[Row], style: Style) -> list[Run]:
    """One paragraph for each row, with a `heading: value` line for each cell."""
    headings, *body = rows
    runs: list[Run] = []
    for row in body or [[[] for _ in headings]]:
        for column, (heading, cell) in enumerate(zip(headings, row, strict=True)):
            if runs:
                runs.append(Run("\n" if column else "\n\n", style))
            if text_of(heading):
                runs += [*(Run(run.text, replace(run.style, bold=True)) for run in heading), Run(": ", style)]
            runs += cell
    return runs
