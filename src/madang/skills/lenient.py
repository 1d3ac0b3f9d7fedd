"""Repairs what published skills often have: a Markdown editor's backslashes, and JSON with a brace missing."""

import re

from madang.formats.front_matter import read_json5

_MARKDOWN_ESCAPE = re.compile(r"\\([_\[\]*#&-])")


def unescaped(text: str) -> str:
    return _MARKDOWN_ESCAPE.sub(r"\1", text)


def repaired_json(text: str) -> object:
    """None if it is still no JSON5 object."""
    text = unescaped(text.strip())
    missing = text.count("{") - text.count("}")
    return read_json5(text + "}" * missing if missing >= 0 else text[:missing])
