"""HTML as Markdown or plain text, on the standard library alone. Menus, scripts and hidden parts are left out."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urljoin

_VOID = frozenset(
    ["area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"]
)
_UNSEEN = frozenset(["title", "script", "style", "noscript", "template", "svg", "iframe", "select", "button", "dialog"])
_FURNITURE = frozenset(["nav", "aside", "footer", "navigation", "complementary", "contentinfo", "banner", "search"])
_BLOCKS = frozenset(
    ["p", "div", "section", "article", "main", "header", "form", "figure", "dl", "dt", "dd", "details", "hr", "tr"]
)
# A start tag ends these elements, whose end tags may be left out, unless one of the second set lies between.
_IMPLIED_ENDS = {
    "li": ({"li"}, {"ul", "ol"}),
    "tr": ({"tr"}, {"table"}),
    **dict.fromkeys(("td", "th"), ({"td", "th"}, {"table"})),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl"})),
    "p": ({"p"}, _BLOCKS - {"p"} | {"td", "li"}),
}
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_MAX_DEPTH = 150
# Stand for the spaces and line ends that must outlast the tidying of all others.
_SPACE = "\x01"
_NEWLINE = "\x02"


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Element | str"] = field(default_factory=list)

    def descendants(self) -> Iterator["Element"]:
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    @property
    def classes(self) -> list[str]:
        return self.attributes.get("class", "").split()

    @property
    def raw_text(self) -> str:
        return "\n" if self.tag == "br" else "".join(c if isinstance(c, str) else c.raw_text for c in self.children)

    @property
    def text(self) -> str:
        return " ".join(self.raw_text.split())


class _Builder(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.open = [Element("")]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _IMPLIED_ENDS:
            ended, fences = _IMPLIED_ENDS[tag]
            nearest = next((one.tag for one in reversed(self.open) if one.tag in ended or one.tag in fences), "")
            if nearest in ended:
                self.handle_endtag(nearest)
        element = Element(tag, {name: value or "" for name, value in attrs})
        self.open[-1].children.append(element)
        if tag not in _VOID and (len(self.open) < _MAX_DEPTH or tag in ("script", "style")):
            self.open.append(element)

    def handle_endtag(self, tag: str) -> None:
        for depth in range(len(self.open) - 1, 0, -1):
            if self.open[depth].tag == tag:
                del self.open[depth:]
                return

    def handle_data(self, data: str) -> None:
        self.open[-1].children.append(data)


def parse_html(html: str) -> Element:
    builder = _Builder()
    with suppress(AssertionError):  # how the parser gives up on a broken declaration; what came before it counts
        builder.feed(re.sub("[\0-\2]", "", html))
        builder.close()
    return builder.open[0]


def readable(html: str, url: str, *, markdown: bool) -> tuple[str, str]:
    """The page's title and its main text."""
    page = parse_html(html)
    title = next((one.text for one in page.descendants() if one.tag == "title"), "")
    base = next((one.attributes.get("href", "") for one in page.descendants() if one.tag == "base"), "")
    writer = _Writer(_absolute(url, base) or url, markdown)
    text = _tidy(writer.write(page))
    mains = [one for one in page.descendants() if "main" in (one.tag, one.attributes.get("role"))]
    if len(mains) == 1 and len(main := _tidy(writer.write(mains[0]))) >= len(text) / 4:
        text = main
    text = text or _tidy(_Writer(writer.base, markdown, furniture=True).write(page))
    return title, text.replace(_SPACE, " ").replace(_NEWLINE, "\n")


def _tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", re.sub(r" ?\n ?", "\n", re.sub(" +", " ", text))).strip()


def _absolute(base: str, link: str) -> str:
    with suppress(ValueError):
        if (url := urljoin(base, link.strip())).startswith(("http:", "https:", "mailto:")):
            return url.replace(" ", "%20")
    return ""


@dataclass(frozen=True, slots=True)
class _Writer:
    base: str
    markdown: bool
    furniture: bool = False

    def write(self, node: Element | str) -> str:
        if isinstance(node, str):
            return re.sub(r"\s+", " ", node)
        if self._is_left_out(node):
            return ""
        match node.tag:
            case "br":
                return "\n"
            case "pre":
                code = node.raw_text.strip("\r\n").replace("\r", "").replace(" ", _SPACE).replace("\n", _NEWLINE)
                return f"\n\n```\n{code}\n```\n\n" if self.markdown else f"\n\n{code}\n\n"
            case "ul" | "ol":
                return self._list(node)
            case "table" if not any(one.tag == "table" for one in node.descendants()):  # nested ones are layout
                return self._table(node)
        inner = "".join([self.write(child) for child in node.children])
        marked = self._marked(node, inner) if self.markdown else inner
        is_block = node.tag in _BLOCKS or node.tag in _FURNITURE or re.fullmatch("h[1-6]|blockquote|li|td", node.tag)
        return f"\n\n{marked}\n\n" if is_block else marked

    def _is_left_out(self, node: Element) -> bool:
        attributes = node.attributes
        if node.tag in _UNSEEN or "hidden" in attributes or _HIDING_STYLE.search(attributes.get("style", "")):
            return True
        return not self.furniture and (node.tag in _FURNITURE or attributes.get("role") in _FURNITURE)

    def _marked(self, node: Element, inner: str) -> str:
        if node.tag == "img":
            alt = node.attributes.get("alt", "").strip()
            source = node.attributes.get("src", "")
            return f"![{alt}]({_absolute(self.base, source)})" if alt else ""
        if not inner.strip():
            return inner
        match node.tag:
            case "h1" | "h2" | "h3" | "h4" | "h5" | "h6":
                return f"{'#' * int(node.tag[1])} {' '.join(inner.split())}"
            case "a" if not (link := node.attributes.get("href", "#")).startswith("#"):
                target = _absolute(self.base, link)
                return inner.replace(inner.strip(), f"[{' '.join(inner.split())}]({target})", 1) if target else inner
            case "code":
                return f"`{inner}`"
            case "del" | "s":
                return f"~~{inner}~~"
            case "blockquote":
                return "> " + _tidy(inner).replace("\n", "\n> ")
        return inner

    def _list(self, node: Element) -> str:
        items = [text for child in node.children if (text := _tidy(self.write(child)))]
        lines = (
            f"{f'{number}.' if node.tag == 'ol' else '-'} " + re.sub(r"\n+", "\n" + _SPACE * 2, item)
            for number, item in enumerate(items, 1)
        )
        return "\n\n" + "\n".join(lines) + "\n\n"

    def _table(self, node: Element) -> str:
        rows = [
            [
                " ".join(self.write(cell).split()).replace("|", "\\|")
                for cell in row.children
                if isinstance(cell, Element)
            ]
            for row in node.descendants()
            if row.tag == "tr" and not self._is_left_out(row)
        ]
        lines = [f"| {' | '.join(cells)} |" for cells in rows if any(cells)]
        if self.markdown and lines:
            lines.insert(1, "|" + " --- |" * max(map(len, rows)))
        captions = [one.text for one in node.descendants() if one.tag == "caption"]
        return "\n\n" + ("\n".join([*captions, *lines]) if lines else node.text) + "\n\n"
