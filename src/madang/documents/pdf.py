"""Some pages of a PDF. PDFium opens the file and draws scans, and `dochan` finds each page's headings and tables."""

import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import pypdfium2 as pdfium
from dochan.pdf.reader import PDFReader

from madang.documents.kinds import DAMAGED, LOCKED, DocumentError, unreadable
from madang.documents.markdown import as_markdown, tidy
from madang.documents.pages import MAX_PICTURES, DocumentPage, ParsedPages
from madang.documents.scans import FEW_LETTERS, SIDE, as_jpeg

_CHARS_AT_ONCE = 15_000  # a little more than one result of `read`
_PAGES_AT_ONCE = 30
_MAX_OBJECTS = 20_000  # a page with more is a map or a drawing, and slow to lay out
_LOCKS = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)


def pdf_pages(raw: bytes, first: int, scratch: Path) -> ParsedPages:
    try:
        pdf = pdfium.PdfDocument(raw)
    except pdfium.PdfiumError as error:
        raise unreadable("PDF", LOCKED if error.err_code in _LOCKS else DAMAGED) from None
    pdf.init_forms()
    if first > len(pdf):
        raise DocumentError(f"The document ends with page {len(pdf)}, so there is no page {first}.")
    pages: list[DocumentPage] = []
    for index in range(first - 1, len(pdf))[:_PAGES_AT_ONCE]:
        try:
            pages.append(_page(pdf, index, scratch))
        except pdfium.PdfiumError:
            pages.append(DocumentPage("[This page is damaged, and cannot be read.]"))
        if sum(len(it.text) for it in pages) > _CHARS_AT_ONCE or sum(bool(it.jpeg) for it in pages) == MAX_PICTURES:
            break
    title = tidy(pdf.get_metadata_value("Title"))[:300]
    return ParsedPages("Page", len(pdf), tuple(pages), first, title and f"Title: {title}")


def _page(pdf: Any, index: int, scratch: Path) -> DocumentPage:
    page = pdf[index]
    if pdf.formenv:  # what was typed into a form becomes text of the page
        pdfium.raw.FPDFPage_Flatten(page, pdfium.raw.FLAT_NORMALDISPLAY)
        page.close()
        page = pdf[index]
    text = tidy(page.get_textpage().get_text_bounded())
    letters = _letters(text)
    objects = pdfium.raw.FPDFPage_CountObjects(page)
    # A font that names no characters gives control codes, though it draws well.
    garbled = sum(unicodedata.category(it)[0] == "C" and not it.isspace() for it in text) > letters.total() / 2
    if garbled or (objects and not letters):
        return DocumentPage("", _jpeg(page))
    if letters.total() < FEW_LETTERS and _pictured_share(page) > 0.3:
        return DocumentPage(text, _jpeg(page))
    laid_out = _laid_out(pdf, index, scratch) if objects < _MAX_OBJECTS else ""
    # A layout is not worth a lost word. PDFium knows more fonts, and sees the narrow spaces of a tight line.
    is_faithful = not letters - _letters(laid_out) and _longest_word(laid_out) <= 2 * _longest_word(text)
    return DocumentPage(laid_out if is_faithful else text)


def _longest_word(text: str) -> int:
    return max(10, *map(len, re.findall(r"[^\W\d_]*", text)))


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalnum, unicodedata.normalize("NFKC", text)))


def _pictured_share(page: Any) -> float:
    bounds = (picture.get_bounds() for picture in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return float(covered / (page.get_width() * page.get_height()))


def _laid_out(pdf: Any, index: int, scratch: Path) -> str:
    """The library reads only whole files, so it is given one of a single page."""
    single = pdfium.PdfDocument.new()
    single.import_pages(pdf, [index])
    single.save(scratch)
    return as_markdown(PDFReader().read(str(scratch)))


def _jpeg(page: Any) -> str:
    return as_jpeg(page.render(scale=SIDE / max(page.get_size())).to_pil())
