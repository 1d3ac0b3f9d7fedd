"""Word, Excel, PowerPoint and Hangul files, each parsed whole."""

from pathlib import Path
from typing import Any

from dochan import Dochan
from dochan.model.document import Paragraph, TextRun
from dochan.model.header_footer import HeaderFooter
from dochan.ooxml import package, xlsx

from madang.documents.kinds import DAMAGED, unreadable
from madang.documents.markdown import as_markdown
from madang.documents.pages import DocumentPage, ParsedPages, in_parts

MAX_CHARS = 8_000_000
MAX_CELLS = 1_000_000
_MAX_LISTED = 50
_TOO_LARGE = ("limit", "exceed", "too large", "too many", "초과", "상한")  # in the library's errors

# Its own limits, of 200,000 cells, are below a household's export from a bank.
xlsx.MAX_DENSE_TABLE_CELLS = MAX_CELLS
package.MAX_XML_ELEMENTS = 4 * MAX_CELLS


def office_pages(path: Path, kind: str) -> ParsedPages:
    # Tracked deletions are left out, as the library does by itself for Word.
    document = Dochan(str(path), revision_mode="final" if kind.startswith("HWP") else "preserve").doc
    errors = [error.removeprefix("ERR:").strip() for error in document.errors if error.startswith("ERR")]
    notes = [f"[Some of it could not be read, and is missing: {errors[0][:200]}]"] if errors else []
    if errors and not any(paragraph.text.strip() for paragraph in document.find_all("paragraph")):
        # The library's own words may quote the file, so they stay out of a refusal, which the gateway speaks.
        too_large = any(word in errors[0].lower() for word in _TOO_LARGE)
        raise unreadable(f"{kind} file", "it is too large inside. Split it up" if too_large else DAMAGED)
    if kind == "PPTX":
        pages = [_slide(document, section) for section in document.sections]
    elif kind == "XLSX":
        pages = _sheets(document, notes)
    else:
        pages = list(in_parts(as_markdown(document)))
    if sum(len(page.text) for page in pages) > MAX_CHARS:
        raise unreadable(f"{kind} file", f"it has over {MAX_CHARS:,} characters. Split it into smaller files")
    pages = pages or [DocumentPage("")]
    return ParsedPages("Slide" if kind == "PPTX" else "Part", len(pages), tuple(pages), about="\n".join(notes))


def _slide(document: Any, section: Any) -> DocumentPage:
    for index, element in enumerate(section.elements):
        if "notesSlide" in getattr(getattr(element, "provenance", None), "path", ""):
            section.elements.insert(index, Paragraph([TextRun("Speaker's notes:")]))
            break
    return DocumentPage(as_markdown(document, [section]))


def _sheets(document: Any, notes: list[str]) -> list[DocumentPage]:
    pages: list[DocumentPage] = []
    starts = []
    for section in document.sections:
        source = section.provenance
        name = f"{source.sheet}{' (hidden)' if source.hidden else ''}" if source and source.sheet else ""
        section.elements = [it for it in section.elements if not isinstance(it, HeaderFooter)]  # only for printing
        if name:
            starts.append(f"{name} in part {len(pages) + 1}")
        pages += in_parts(as_markdown(document, [section]), name and f"## Sheet: {name}")
    if len(pages) > len(starts) > 1:
        notes.append(f"[Sheets start: {'; '.join(starts[:_MAX_LISTED])}{'; …' * (len(starts) > _MAX_LISTED)}]")
    return pages
