"""Markdown as the words that are read aloud."""

import re
from itertools import pairwise

from madang.channels.render.layout import inline_runs, parse
from madang.channels.render.runs import Style, text_of

_ADDRESS = re.compile(r"https?://(?:www\.)?([^\s/?#]+)[!-~]*")
# Pictographs, which engines read out by name, and the brackets that some take for commands.
_UNSPOKEN = re.compile("[\u2600-\u27bf\ufe0f\u200d\U0001f000-\U0001faff]|\\[{2,}|]{2,}")


def speakable(markdown: str) -> str:
    """A block of code is left out, an address becomes its host, and each row, item or heading is a sentence."""
    _, tokens = parse(markdown)
    lines = []
    cells: list[str] = []
    for token, following in pairwise(tokens):
        if token.type == "inline":
            cells.append(_UNSPOKEN.sub("", _ADDRESS.sub(r"\1", text_of(inline_runs(token, Style())))).strip())
        if following.type in ("paragraph_close", "heading_close", "tr_close"):
            lines.append(", ".join(filter(None, cells)))
            cells.clear()
    return "\n".join(f"{line}." if line[-1].isalnum() else line for line in lines if any(map(str.isalnum, line)))
