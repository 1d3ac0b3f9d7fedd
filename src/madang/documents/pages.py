"""A document's pages, and how Markdown that has none is divided."""

from collections.abc import Iterator
from dataclasses import dataclass

PART_CHARS = 4000
MAX_PICTURES = 4  # at one time


@dataclass(frozen=True, slots=True)
class DocumentPage:
    """A page, a slide, or a part of a document whose file does not say where its pages end."""

    text: str
    jpeg: str = ""  # in Base64, for a scan


@dataclass(frozen=True, slots=True)
class ParsedPages:
    """What one run of the child gives: all of a document, or some of a PDF's pages."""

    unit: str  # Page, Slide or Part
    total: int
    pages: tuple[DocumentPage, ...]
    first: int = 1
    about: str = ""  # shown above them: a title, a list of sheets, what could not be read


def in_parts(markdown: str, heading: str = "") -> Iterator[DocumentPage]:
    """Cut between lines. Each part repeats the heading, and the head of a table that goes on in it."""
    top = [heading, ""] if heading else []
    table_head: list[str] = []
    part = list(top)
    size = 0
    previous = ""
    for line in markdown.split("\n"):
        if not line.startswith("|"):
            table_head = []
        for start in range(0, len(line) or 1, PART_CHARS):
            piece = line[start : start + PART_CHARS]
            if size and size + len(piece) > PART_CHARS:
                yield DocumentPage("\n".join(part).strip())
                part = [*top, *table_head]
                size = 0
            part.append(piece)
            size += len(piece) + 1
        if line.startswith("| --- |") and len(previous + line) < PART_CHARS / 2:
            table_head = [previous, line]
        previous = line
    yield DocumentPage("\n".join(part).strip())
