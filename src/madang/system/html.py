"""HTML as Markdown or plain text, for pages, search results and mail. Scripts and hidden parts are left out."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from html_to_markdown import LinkMetadata, NodeContext

_UNSEEN = ("svg", "iframe", "select", "button", "dialog", "[hidden]")
_STYLE = r"\s[^<>]*?(?<![\w-])style\s*=[^=<>]*?"
_ZERO = r"\s*:\s*(?:0+\.?|\.0)0*(?:[a-z]+|%)?\s*[;!'\">]"
_HIDDEN_BY_STYLE = re.compile(
    rf"<\w+(?={_STYLE}(?:display\s*:\s*none|visibility\s*:\s*hidden))"
    # A whole page, or a part that is animated, is transparent only until it fades in.
    rf"|<(?!html|body|main)\w+(?={_STYLE}(?<![\w-])opacity{_ZERO})(?![^<>]*(?:transform|transition|animat|data-w-id))",
    re.IGNORECASE,
)
# Only the element's own text: layouts put this on a box to close the gaps between children that set their own size.
_TEXT_OF_NO_SIZE = re.compile(
    rf"(<(?!img|input|br|hr)\w+(?={_STYLE}font-size{_ZERO})[^<>]*>)(?:[^<]+|<br ?/?>|<(b|i|em|strong)>[^<]*</\2>)+",
    re.IGNORECASE,
)
_DECORATION = ("a", "b", "strong", "i", "em", "mark", "ins", "code", "kbd", "samp", "var", "dfn", "cite")
# A block of code stays as it is. Outside one, the library escapes a line's start, as in the date "2026\. 1. 3."
_FENCE_OR_ESCAPE = re.compile(r"^(`{3,})[^\n]*\n(.*?)\n\1$|^([ >]*\d*)\\(?=[-+*#>._)=`~])", re.MULTILINE | re.DOTALL)
_TOO_DEEP = "\n\n[Some text is left out: the markup is nested too deeply.]"


class ConvertedHtml(NamedTuple):
    """What a reader of the HTML sees."""

    title: str
    text: str
    links: Sequence["LinkMetadata"]


class _Visitor:
    """What the library has no option for. Its selectors cannot ask what an element is inside."""

    def __init__(self, margins: Sequence[str]) -> None:
        self._margins = margins
        self._content_depth: int | None = None

    def visit_element_start(self, node: "NodeContext") -> dict[str, str]:
        if self._content_depth is None or node.depth <= self._content_depth:
            names = {node.tag_name, node.attributes().get("role")}
            self._content_depth = node.depth if names & {"main", "article"} else None
            if names.intersection(self._margins):
                return {"type": "skip"}
        return {"type": "continue"}

    def visit_input(self, node: "NodeContext", kind: str, *_: str) -> dict[str, str]:
        if kind.lower() not in ("checkbox", "radio"):
            return {"type": "continue"}
        return _written("[x] " if "checked" in node.attributes() else "[ ] ")


class _TextVisitor(_Visitor):
    """The library's own plain text loses struck-out text, ticks, nested lists and the columns of tables."""

    def visit_heading(self, _node: "NodeContext", _level: int, text: str, _id: str) -> dict[str, str]:
        return _written(f"\n\n{text}\n\n")

    def visit_image(self, _node: "NodeContext", _source: str, alt: str, _title: str) -> dict[str, str]:
        return _written(alt)


def _written(text: str) -> dict[str, str]:
    return {"type": "custom", "output": text}


def _without_layout_tables(html: str) -> str:
    """A table that holds a table lays out the page. The library would run the inner one's cells together."""
    parts = re.split(r"(?i)(?<=[</])(table|t[rdh]|tbody|thead|tfoot|caption)(?=[\s>])", html)
    open_tables: list[list[int]] = []  # where each one's tag names are in `parts`
    layout: set[int] = set()
    for index in range(1, len(parts), 2):
        is_table = parts[index].lower() == "table"
        if is_table and parts[index - 1].endswith("<"):
            layout.update(table[0] for table in open_tables[-1:])
            open_tables.append([index])
        elif open_tables and parts[index - 1].endswith(("<", "</")):
            open_tables[-1].append(index)
            if is_table and (table := open_tables.pop())[0] in layout:
                # A cell's end tag may be left out, but not a div's.
                closed = 2 * sum(parts[name - 1].endswith("/") for name in table) == len(table)
                for name in table if closed else ():
                    parts[name] = "div"
    return "".join(parts)


def convert_html(
    html: str,
    *,
    markdown: bool,
    url: str | None = None,
    without: Sequence[str] = (),
    margins: Sequence[str] = (),
    unwrapped: Sequence[str] = (),
) -> ConvertedHtml:
    """`without` has CSS selectors of parts to leave out, and `unwrapped` has tags of which only the content stays.
    `margins` has tags and roles to leave out unless they are within the main part or an article.

    Raises ValueError for what is no HTML at all, such as a PDF.
    """
    import html_to_markdown as library

    options = library.ConversionOptions(
        base_url=url,
        exclude_selectors=[*_UNSEEN, *without],
        hidden_content="reachable",  # "drop" misses a hidden element whose end tag is left out, so a selector does it
        strip_tags=[*unwrapped, *(() if markdown else _DECORATION)],
        preprocessing=library.PreprocessingOptions(enabled=False),  # it drops forms, and some sites are one form
        compact_tables=True,
        br_in_tables=markdown,
        sup_symbol="^",
        inline_data_media="alt_text_only",
    )
    html = _HIDDEN_BY_STYLE.sub(r"\g<0> hidden", _TEXT_OF_NO_SIZE.sub(r"\1", html))
    visitor: Any = (_Visitor if markdown else _TextVisitor)(margins)  # the library's type asks for every method
    try:
        result = library.convert(html if "table" in unwrapped else _without_layout_tables(html), options, visitor)
    except library.ConversionError as error:
        raise ValueError(str(error)) from None
    # The title and the links cannot be had without a front matter of the head's metadata.
    text = re.sub(r"\A---\n(?:.+\n)+?---\n", "", result.content or "")
    if not markdown:
        text = _FENCE_OR_ESCAPE.sub(r"\2\3", text)
    cut = any("depth" in str(warning.kind) for warning in result.warnings)
    title = " ".join((result.metadata.document.title or "").split())
    return ConvertedHtml(title, text.strip() + (_TOO_DEEP if cut else ""), result.metadata.links)
