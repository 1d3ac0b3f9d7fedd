"""HTML as Markdown or plain text, for pages, search results and mail. Scripts and hidden parts are left out."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from html_to_markdown import LinkMetadata

_UNSEEN = ("svg", "iframe", "select", "button", "dialog", "[hidden]")
_HIDDEN_BY_STYLE = re.compile(
    r"<\w+(?=\s[^<>]*?(?<![\w-])style\s*=[^=<>]*?(?:display\s*:\s*none|visibility\s*:\s*hidden))", re.IGNORECASE
)
_TOO_DEEP = "\n\n[Some text is left out: the markup is nested too deeply.]"


class ConvertedHtml(NamedTuple):
    """What a reader of the HTML sees."""

    title: str
    text: str
    links: Sequence["LinkMetadata"]


def convert_html(
    html: str, *, markdown: bool, url: str | None = None, without: Sequence[str] = (), unwrapped: Sequence[str] = ()
) -> ConvertedHtml:
    """`without` has CSS selectors of parts to leave out, and `unwrapped` has tags of which only the content stays.

    Raises ValueError for what is no HTML at all, such as a PDF.
    """
    import html_to_markdown as library

    options = library.ConversionOptions(
        output_format="markdown" if markdown else "plain",
        base_url=url,
        exclude_selectors=[*_UNSEEN, *without],
        hidden_content="reachable",  # "drop" misses a hidden element whose end tag is left out, so a selector does it
        strip_tags=list(unwrapped),
        preprocessing=library.PreprocessingOptions(enabled=False),  # it drops forms, and some sites are one form
        compact_tables=True,
        br_in_tables=True,
        inline_data_media="alt_text_only",
    )
    try:
        result = library.convert(_HIDDEN_BY_STYLE.sub(r"\g<0> hidden", html), options)
    except library.ConversionError as error:
        raise ValueError(str(error)) from None
    text = result.content or ""
    if markdown:  # the title and the links cannot be had without a front matter of the head's metadata
        text = re.sub(r"\A---\n(?:.+\n)+?---\n", "", text)
    cut = any("depth" in str(warning.kind) for warning in result.warnings)
    title = " ".join((result.metadata.document.title or "").split())
    return ConvertedHtml(title, text.strip() + (_TOO_DEEP if cut else ""), result.metadata.links)
