"""Word, Excel, PowerPoint and Hangul files, each parsed whole."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from dochan import Dochan
from dochan.model.document import Paragraph, TextRun
from dochan.model.header_footer import HeaderFooter
from dochan.ooxml import package, xlsx

from madang.documents.kinds import DAMAGED, LOCKED, unreadable
from madang.documents.markdown import as_markdown
from madang.documents.pages import DocumentPage, ParsedPages, in_parts
from madang.documents.scans import pasted_scans

MAX_CHARS = 8_000_000
MAX_CELLS = 500_000
MAX_SCANS = 30
_MAX_LISTED = 50
_TOO_LARGE = ("limit", "exceed", "too large", "too many", "memoryerror", "초과", "상한")  # in the library's errors
_ENCRYPTED = ("암호", "encrypt", "password")
_CUT_SHORT = "잘렸습니다"  # of an XLS sheet, in a mere warning
_PRINTED_ONLY = ("Header: ", "Footer: ")  # how it gives those of an XLS sheet

# The library's own limits are below a shop's yearly ledger. These are what the child's time and memory allow.
xlsx.MAX_DENSE_TABLE_CELLS = MAX_CELLS
package.MAX_XML_ELEMENTS = 4 * MAX_CELLS
xlsx.MAX_XML_PART_SIZE = 16 << 20  # of a larger sheet it reads only the start
xlsx.STREAMING_ROW_LIMIT = 10_000
xlsx.STREAMING_CELL_LIMIT = 100_000
# Korean Excel names its dates and times by these numbers alone (ECMA-376, 18.8.30). The library would show 46023.
xlsx.BUILTIN_NUM_FORMATS |= dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | {32: "h:mm", 33: "h:mm:ss"}


def office_pages(path: Path, kind: str) -> ParsedPages:
    # Tracked deletions are left out, as the library does by itself for Word.
    document = Dochan(str(path), revision_mode="final" if kind.startswith("HWP") else "preserve").doc
    errors = [
        error.removeprefix("ERR:").strip()
        for error in document.errors
        if error.startswith("ERR") or _CUT_SHORT in error
    ]
    notes = [f"[Some of it could not be read, and is missing: {errors[0][:200]}]"] if errors else []
    if errors and not any(paragraph.text.strip() for paragraph in document.find_all("paragraph")):
        # The library's own words may quote the file, so they stay out of a refusal, which the gateway speaks.
        if any(word in errors[0].lower() for word in _ENCRYPTED):
            raise unreadable(f"{kind} file", LOCKED)
        too_large = any(word in errors[0].lower() for word in _TOO_LARGE)
        raise unreadable(f"{kind} file", "it is too large inside. Split it up" if too_large else DAMAGED)
    if has_slides := kind.startswith("PPT"):
        pages: list[DocumentPage] = []
        for section in document.sections:
            pages.append(_slide(document, section, with_scan=sum(bool(page.jpeg) for page in pages) < MAX_SCANS))
    elif kind.startswith("XLS"):
        pages = _sheets(document, notes)
    else:
        pages = list(in_parts(text := as_markdown(document)))
        pages += (DocumentPage("", jpeg) for jpeg in islice(_scans(document, text), MAX_SCANS))
    if sum(len(page.text) for page in pages) > MAX_CHARS:
        raise unreadable(f"{kind} file", f"it has over {MAX_CHARS:,} characters. Split it into smaller files")
    pages = pages or [DocumentPage("")]
    return ParsedPages("Slide" if has_slides else "Part", len(pages), tuple(pages), about="\n".join(notes))


def _slide(document: Any, section: Any, *, with_scan: bool) -> DocumentPage:
    for index, element in enumerate(section.elements):
        if re.search("notesSlide|#notes", getattr(getattr(element, "provenance", None), "path", "")):
            section.elements.insert(index, Paragraph([TextRun("Speaker's notes:")]))
            break
    text = as_markdown(document, [section])
    return DocumentPage(text, next(_scans(replace(document, sections=[section]), text), "") if with_scan else "")


def _scans(document: Any, text: str) -> Iterator[str]:
    return pasted_scans((picture.image_data for picture in document.find_all("image")), text)


def _is_for_printing(element: Any) -> bool:
    is_paragraph = isinstance(element, Paragraph)
    return isinstance(element, HeaderFooter) or (is_paragraph and element.text.startswith(_PRINTED_ONLY))


def _sheets(document: Any, notes: list[str]) -> list[DocumentPage]:
    pages: list[DocumentPage] = []
    starts = []
    for section in document.sections:
        source = section.provenance
        name = f"{source.sheet}{' (hidden)' if source.hidden else ''}" if source and source.sheet else ""
        section.elements = [it for it in section.elements if not _is_for_printing(it)]
        if name:
            starts.append(f"{name} in part {len(pages) + 1}")
        pages += in_parts(as_markdown(document, [section]), name and f"## Sheet: {name}")
    if len(pages) > len(starts) > 1:
        notes.append(f"[Sheets start: {'; '.join(starts[:_MAX_LISTED])}{'; …' * (len(starts) > _MAX_LISTED)}]")
    return pages
