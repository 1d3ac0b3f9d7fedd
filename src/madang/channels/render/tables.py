"""A reply's tables as plain cells, and the two forms that one takes when a chat cannot show it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from markdown_it.token import Token

from madang.channels.render.layout import parse, table_rows
from madang.channels.render.runs import Style, spell_out_links, text_of

_QUANTITY = re.compile(r"-?(?:0|[1-9]\d{0,10}|[1-9]\d{0,2}(?:,\d{3}){1,4})(?:\.\d{1,8})?%?|\d{4}-\d\d-\d\d|-")
# A formula, or what a spreadsheet would turn into another number, a date or a time.
_CHANGED = re.compile(r"\s*[=+\-@＝＋－＠].*|[\d.,:/ -]*\d|\d+(?:\.\d+)?e[+-]?\d+|[a-z]{3,4}[ -]?\d\d?", re.I | re.S)
_PHONE = re.compile(r"\d{2,4}-\d{3,4}-\d{4}")
_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|[^a-z]", re.I)


@dataclass(frozen=True, slots=True)
class MarkdownTable:
    """A table, and the lines of its text that it takes up."""

    start: int
    end: int
    rows: list[list[str]]  # the headings first

    def as_csv(self) -> bytes:
        """With a byte order mark, without which Excel reads Korean in the system's own encoding."""
        sheet = io.StringIO()
        csv.writer(sheet, quoting=csv.QUOTE_ALL).writerows([_kept_as_text(cell) for cell in row] for row in self.rows)
        return sheet.getvalue().encode("utf-8-sig")

    def as_lines(self) -> str:
        """Markdown with a line for each row, and so the headings only once."""
        text = "\n".join(" | ".join(" ".join(cell.split()) for cell in row) for row in self.rows)
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
        return f"{fence}\n{text}\n{fence}"


def _kept_as_text(cell: str) -> str:
    stays = _QUANTITY.fullmatch(cell) or _PHONE.fullmatch(cell)
    return f"'{cell}" if not stays and _CHANGED.fullmatch(cell) and _MONTH.match(cell) else cell


def tables_in(markdown: str) -> tuple[list[str], list[MarkdownTable]]:
    """The text's lines, and its tables. One with cells beyond its headings is left out, as those would be lost."""
    source, tokens = parse(markdown)
    lines = source.split("\n")
    return lines, list(_tables(lines, iter(tokens)))


def _tables(lines: list[str], tokens: Iterator[Token]) -> Iterator[MarkdownTable]:
    for token in tokens:
        if token.type == "table_open" and token.map:
            start, end = token.map
            inside = list(takewhile(lambda each: each.type != "table_close", tokens))
            if rows := table_rows("\n".join(lines[start:end]), inside, Style()):
                yield MarkdownTable(start, end, [[text_of(spell_out_links(cell)) for cell in row] for row in rows])
