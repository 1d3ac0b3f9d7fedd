"""Replacing exact passages of a text, which a model names as `read` showed them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from madang.core.masking import MASKED, Mask
from madang.core.tools import ToolError
from madang.tools.define import Arguments
from madang.tools.hidden import ESCAPE, as_shown, restored

_LETTER_ENDS = r"(?![\u0300-\u036f\u1161-\u11c2\u3099\u309a])"  # no accent, jamo or voicing mark follows


class Edit(Arguments):
    """One replacement."""  # short, as it goes into the schema of every request

    old_text: Annotated[str, Field(min_length=1)]
    new_text: str


def edited(mask: Mask, text: str, edits: Sequence[Edit]) -> str:
    """`read` shows LF and composed Hangul, so the text is also looked for as the file may really spell it."""
    line_end = "\r\n" if "\r\n" in text else "\n"
    for number, change in enumerate(edits, 1):
        native = change.old_text.replace("\r\n", "\n").replace("\n", line_end)
        spellings = (native, change.old_text, unicodedata.normalize("NFD", native))
        places = next(filter(None, (_places(mask, text, spelling) for spelling in spellings)), [])
        if (found := len(places)) != 1:
            fix = "Add surrounding text to make it unique" if found else "Read the file and copy the text exactly"
            raise ToolError(f"Nothing changed: the oldText of edit {number} occurs {found} times. {fix}.")
        start, end = places[0]
        new = change.new_text.replace("\r\n", "\n").replace("\n", line_end)
        text = text[:start] + restored(mask, text[start:end], new) + text[end:]
    return text


def _places(mask: Mask, text: str, wanted: str) -> list[tuple[int, int]]:
    """Not those that end inside a decomposed letter, as 바 would in 밥, or `cafe` in `café`."""
    pattern = re.escape(wanted)
    if MASKED not in wanted and ESCAPE not in wanted:
        return [found.span() for found in re.finditer(pattern + _LETTER_ENDS, text)]
    hidden = sorted({MASKED, *(text[start:end] for start, end in mask.spans(text))}, key=len, reverse=True)
    pattern = pattern.replace(re.escape(ESCAPE), f"(?:{ESCAPE}|\\W)")
    pattern = pattern.replace(re.escape(MASKED), f"(?:{'|'.join(map(re.escape, hidden))})")
    alike = re.finditer(pattern + _LETTER_ENDS, text)
    return [found.span() for found in alike if as_shown(mask, found[0]) == as_shown(mask, wanted)]
