"""HTML as Markdown or plain text, for pages, search results and mail. Scripts and hidden parts are left out."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin

if TYPE_CHECKING:
    from turbohtml import Document, Element, Markdown

_UNSEEN = ("svg", "iframe", "select", "button", "dialog", "noscript", "[hidden]")
_ZERO = r"\s*:\s*(?:0+\.?|\.0)0*(?:[a-z]+|%)?\s*(?:[;!]|$)"
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_TRANSPARENT = re.compile(rf"(?<![\w-])opacity{_ZERO}", re.IGNORECASE)
_NO_SIZE = re.compile(rf"font-size{_ZERO}", re.IGNORECASE)
# A whole page, or a part that is animated, is transparent only until it fades in.
_FADES_IN = (
    "html, body, main, [data-w-id], [class*=animat], [class*=transition],"
    " [style*=transform], [style*=transition], [style*=animat]"
)
_EMPTY_BREAK = re.compile(r"^([ >]*)\\$", re.MULTILINE)  # how Markdown spells a second <br>
_DECORATION = ("a", "b", "strong", "i", "em", "mark", "ins", "code", "kbd", "samp", "var", "dfn", "cite")
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_TABLE_PARTS = "table, caption, thead, tbody, tfoot, tr, th, td"


class ConvertedHtml(NamedTuple):
    """What a reader of the HTML sees."""

    title: str
    text: str
    links: Sequence["Element"]


def convert_html(
    html: str,
    *,
    markdown: bool,
    url: str | None = None,
    without: Sequence[str] = (),
    margins: Sequence[str] = (),
    unwrapped: Sequence[str] = (),
) -> ConvertedHtml:
    """Each list has CSS selectors: of parts to leave out, of parts to leave out unless they are within the main part
    or an article, and of elements of which only the content stays.
    """
    from turbohtml import parse

    page = parse(html, positions=False, scripting=True)
    outside_main = (f"{margin}:not(main *, article *, [role=main] *, [role=article] *)" for margin in margins)
    page.remove(", ".join((*_UNSEEN, *without, *outside_main)))
    title = " ".join(element.text.split()) if (element := page.select_one("title")) else ""
    _remove_hidden_by_style(page)
    if url:
        page.rewrite_links(partial(_absolute, page.base_url(url)))
    links = page.select("a[href]")
    if stripped := (*unwrapped, *(() if markdown else _DECORATION)):
        page.strip_tags(", ".join(stripped))
    for box in page.select("input[type=checkbox i], input[type=radio i]"):
        _replace_by_text(box, "[x] " if box.checked else "[ ] ")
    for image in page.select("img[src^='data:']" if markdown else "img"):
        _replace_by_text(image, image.attr("alt") or "")
    style = _style(markdown=markdown)
    _simplify_tables(page, style)
    text = page.to_markdown(style)
    return ConvertedHtml(title, _EMPTY_BREAK.sub(r"\1", text), links)


def _absolute(base: str, link: str) -> str:
    with suppress(ValueError):
        return urljoin(base, link)
    return link


def _style(*, markdown: bool) -> "Markdown":
    """The library's own plain text loses struck-out text, ticks and superscripts, so ours is bare Markdown."""
    from turbohtml import Markdown

    bare = dict.fromkeys(_HEADINGS, lambda _, text: text) | {"pre": lambda element, _: element.text}
    # Beside Hangul, which takes no space after a word, the library would fall back to HTML tags.
    struck = dict.fromkeys(("del", "s", "strike"), lambda _, text: f"~~{text}~~")
    return Markdown(
        inline=Markdown.Inline(sup="^"),
        tables=Markdown.Tables(cell_blocks="text"),
        escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
        converters=struck if markdown else struck | bare,
    )


def _remove_hidden_by_style(page: "Document") -> None:
    from turbohtml import Element

    for element in page.select("[style]"):
        style = element.attr("style") or ""
        if _HIDDEN.search(style) or (_TRANSPARENT.search(style) and not element.matches(_FADES_IN)):
            element.extract()
        elif _NO_SIZE.search(style):
            # Only its own text: layouts put this on a box to close the gaps between children that set their own size.
            for child in list(element.children):
                if not isinstance(child, Element) or (child.tag in ("b", "i", "em", "strong") and not child.attrs):
                    child.extract()


def _simplify_tables(page: "Document", style: "Markdown") -> None:
    """A Markdown table can hold neither a table nor a merged cell."""
    from turbohtml import Element, Text

    layouts = {outer for table in page.select("table") if table.parent and (outer := table.parent.closest("table"))}
    for part in [part for part in page.select(_TABLE_PARTS) if part.closest("table") in layouts]:
        part.tag = "div"
    for table in page.select("table:has([rowspan], [colspan])"):
        for cell in table.select("td, th"):  # `rows` gives only text, which would lose a cell's links
            cell.text = Element("div", children=list(cell.children)).to_markdown(style)
        rows = ([Element("td", children=[Text(text)]) for text in row] for row in table.rows())
        table.insert_before(*table.select("caption"))
        table.replace_with(Element("table", children=[Element("tr", children=cells) for cells in rows]))


def _replace_by_text(element: "Element", text: str) -> None:
    from turbohtml import Text

    element.replace_with(Text(text))
