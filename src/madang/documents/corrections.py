"""Where `dochan` would lose something that a reader needs. Its minor version is pinned for these."""

from typing import Any

from dochan.ooxml import docx, package, xlsx
from dochan.spreadsheet_format import SpreadsheetNumberFormatter

MAX_CELLS = 500_000
_FIRST_DATE = 10_000  # in 1927. A smaller number in a format such as `d "days"` is a count
_STYLE_DEPTH = 10
_as_partial_date = SpreadsheetNumberFormatter._render_day_hour_tokens
_read_styles = docx.DOCXReader._read_paragraph_styles
_number = docx.DOCXReader._apply_numbering


def correct_library() -> None:
    # The library's own limits are below a shop's yearly ledger. These are what the child's time and memory allow.
    xlsx.MAX_DENSE_TABLE_CELLS = MAX_CELLS
    package.MAX_XML_ELEMENTS = 4 * MAX_CELLS
    xlsx.MAX_XML_PART_SIZE = 16 << 20  # of a larger sheet it reads only the start
    xlsx.STREAMING_ROW_LIMIT = 10_000
    xlsx.STREAMING_CELL_LIMIT = 100_000
    # Korean Excel names its dates and times by these numbers alone (ECMA-376, 18.8.30). The library would show 46023.
    xlsx.BUILTIN_NUM_FORMATS |= dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd")
    xlsx.BUILTIN_NUM_FORMATS |= {32: "h:mm", 33: "h:mm:ss"}
    SpreadsheetNumberFormatter._render_day_hour_tokens = _with_year
    docx.DOCXReader._read_paragraph_styles = _keeping_styles
    docx.DOCXReader._apply_numbering = _numbered_by_style


def _with_year(formatter: Any, serial: float, pattern: str) -> Any:
    if serial < _FIRST_DATE:
        return _as_partial_date(formatter, serial, pattern)
    return formatter._format_cell_value(str(serial), "yyyy-mm-dd hh:mm" if serial % 1 else "yyyy-mm-dd")


def _keeping_styles(reader: Any, parts: Any) -> Any:
    styles = parts.read_xml_part("word/styles.xml") if parts.exists("word/styles.xml") else ()
    reader.styles_by_id = {docx._w_attr(style, "styleId"): style for style in styles}
    return _read_styles(reader, parts)


def _numbered_by_style(reader: Any, paragraph: Any, element: Any, numbering: Any) -> None:
    """A style holds its list under the same names as a paragraph does, so it can stand in for one."""
    for path in ("w:pPr/w:pStyle", *["w:basedOn"] * _STYLE_DEPTH):
        name = docx._w_attr(element.find(path, namespaces=docx.NS), "val")
        if element.find("w:pPr/w:numPr", namespaces=docx.NS) is not None or not name or name not in reader.styles_by_id:
            break
        element = reader.styles_by_id[name]
    _number(reader, paragraph, element, {key: level for key, level in numbering.items() if level.fmt != "none"})
