"""Markdown for a terminal, as it streams. All text passes through here, so the only escape codes shown are our own."""

import os
import re
import shutil
from collections.abc import Iterator
from itertools import takewhile

from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, ListItem, Markdown, MarkdownContext, TableElement
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from madang.channels.render.layout import parse, records, table_rows
from madang.channels.render.runs import Style, spell_out_links, text_of
from madang.core.printable import CONTROLS

# A model's text must not move the cursor or talk to the terminal. Markdown can spell these too, as `%1B` or `&#13;`.
_CONTROL = re.compile(rf"{CONTROLS.pattern}|[\ud800-\udfff]")
_NARROWEST_COLUMN = 10  # a table that needs narrower ones is shown row by row
_LONGEST_COLOURED = 20_000  # characters; a block is coloured again each time it grows


def rendered(text: str) -> str:
    source, tokens = parse(text)  # the channels' parser, which closes emphasis beside Korean
    # Addresses are spelled out, so that a label cannot hide where a link leads.
    page = _Markdown("", hyperlinks=False)
    page.parsed = list(_adapted(iter(tokens), source.split("\n")))
    lines = _lines(page)
    # Markup with nothing in it, such as a lone "#", is still what was said. So is text nested too deep to fit.
    shown = "".join(line.plain for line in lines)
    if not shown or _letters(shown) < sum(_letters(token.content) for token in page.parsed):
        return aside(source.strip(), "")
    return _printed(lines).strip("\n") + "\n"


def aside(text: str, style: str = "dim") -> str:
    return _printed(_lines(Text(_harmless(text), style)))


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


class _FoldingTable(TableElement):
    """rich would cut a long word in a cell short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Code(CodeBlock):
    """In the terminal's own colours, and without a margin, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = self.text.plain.strip("\n")
        coloured = len(code) <= _LONGEST_COLOURED
        yield Syntax(code, self.lexer_name, theme="ansi_dark", word_wrap=True) if coloured else Text(code)


class _Item(ListItem):
    """An item with no text still shows its marker: "42." may be the answer."""

    def on_leave(self, context: MarkdownContext) -> None:
        super().on_leave(context)
        if not list(self.elements):  # type: ignore[call-overload]  # rich mistypes its __iter__
            self.elements.append(Text())


class _Markdown(Markdown):
    elements = Markdown.elements | {"table_open": _FoldingTable, "fence": _Code, "list_item_open": _Item}


def _adapted(tokens: Iterator[Token], source: list[str]) -> Iterator[Token]:
    """The tokens without control characters, and changed where rich would drop or repeat something."""
    for token in tokens:
        if token.type == "inline":
            yield from _adapted(iter(token.children or ()), source)
        elif token.type == "softbreak":
            yield token.copy(type="hardbreak")
        elif token.type == "image":
            yield _text(f"{token.content} ({token.attrs['src']})".lstrip())
        elif token.type == "table_open":
            yield from _table(token, list(takewhile(lambda it: it.type != "table_close", tokens)), source)
        elif token.markup != "autolink":
            yield token.copy(content=_harmless(token.content))


def _table(opening: Token, body: list[Token], source: list[str]) -> list[Token]:
    lines = source[slice(*opening.map or (0, 0))]
    rows = table_rows("\n".join(lines), body, Style())
    if rows and min(len(rows[0]) * _NARROWEST_COLUMN, max(map(cell_len, lines))) <= _columns():
        return [opening, *_adapted(iter(body), source), Token("table_close", "table", -1)]
    text = text_of(spell_out_links(records(rows, Style()))) if rows else "\n".join(lines)
    return [Token("paragraph_open", "p", 1), _text(text), Token("paragraph_close", "p", -1)]


def _text(content: str) -> Token:
    return Token("text", "", 0, content=_harmless(content))


def _harmless(text: str) -> str:
    return _CONTROL.sub("", text).expandtabs(4)


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))


def _lines(content: RenderableType) -> list[Text]:
    """Without the spaces that rich pads with, which would wrap when the window is narrowed."""
    rows = _console().render_lines(content, pad=False)
    lines = [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]
    for line in lines:
        line.rstrip()
    return lines


def _printed(lines: list[Text]) -> str:
    console = _console()
    with console.capture() as output:
        console.print(*lines, sep="\n", soft_wrap=True)
    return output.get()


def _console() -> Console:
    dumb = os.environ.get("TERM") == "dumb"
    return Console(width=_columns(), height=1, color_system=None if dumb else "standard")


def _columns() -> int:
    return shutil.get_terminal_size().columns - 1
