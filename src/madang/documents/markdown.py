"""`dochan`'s reading of a file, as Markdown for a model."""

import re
import unicodedata
from dataclasses import replace
from typing import Any

from dochan.model.document import Paragraph, TextRun
from dochan.model.table import Cell
from dochan.output.markdown import to_markdown

from madang.core.codec import storable

_BOOKMARK = re.compile(r"\[bookmark: [^\]\n]*\] ")
_PICTURE = re.compile(r"!\[([^\]\n]*)\]\((?!https?:)[^)\n]*\)")  # with a path inside the file, which no tool can open


def as_markdown(document: Any, sections: list[Any] | None = None) -> str:
    """Without a `source_format`, the library adds no headings of its own for sheets and slides."""
    chosen = replace(document, sections=document.sections if sections is None else sections, source_format="")
    for table in chosen.find_all("table"):
        _fill_merged(table.rows)
    return tidy(_PICTURE.sub(r"[Picture: \1]", _BOOKMARK.sub("", to_markdown(chosen))))


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", storable(text.replace("\r\n", "\n"))).strip()


def _fill_merged(rows: list[list[Any]]) -> None:
    """Markdown has no merged cells. An arrow tells one from an empty cell, and counts no amount twice."""

    for top, row in enumerate(rows):
        for left, cell in enumerate(row):
            if cell.row_span * cell.col_span < 2 or not cell.text.strip():
                continue
            for down, covered in enumerate(rows[top : top + cell.row_span]):
                for column in range(left, min(left + cell.col_span, len(covered))):
                    if covered[column].is_merged_away:
                        covered[column] = Cell([Paragraph([TextRun("↑" if down else "←")])])
