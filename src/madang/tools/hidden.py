"""A model is shown a file with its secrets masked and its `<gateway>` tags defused. Writing it back undoes both."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from madang.core.envelope import defuse
from madang.core.masking import MASKED, Mask
from madang.core.tools import ToolError

ESCAPE = "&lt;"
_LAST_WORD = re.compile(r"\W*(\w*)")  # of a text that is read backwards
_NEARBY = 200


class _Slot(NamedTuple):
    start: int
    end: int
    label: str  # the word before it, such as `password`
    text: str  # a secret, or the mask itself


def as_shown(mask: Mask, text: str) -> str:
    return defuse(mask.text(text))


def restored(mask: Mask, old: str, new: str) -> str:
    """`new`, with what was hidden in `old` put back. Raises ToolError if a mask would take a secret's place."""
    new = _with_tags(old, new)
    if MASKED not in new or not mask.spans(old):
        return new
    before = _slots(mask, old)
    after = _slots(mask, new)
    choices: dict[str, set[str]] = defaultdict(set)
    for slot in before:
        choices[slot.label].add(slot.text)
    in_order = _same_order(old, before, new, after)
    texts = []
    for number, slot in enumerate(after):
        fitting = {before[number].text} if in_order else choices[slot.label]
        texts.append(next(iter(fitting)) if slot.text == MASKED and len(fitting) == 1 else slot.text)
    if MASKED in texts and Counter(slot.text for slot in before if slot.text != MASKED) - Counter(texts):
        raise ToolError(
            f"Nothing changed: {MASKED} stands for a secret in this file, and it is not clear which one goes where. "
            f"Use edit, and leave {MASKED} out of oldText and newText."
        )
    return "".join(gap + text for gap, text in zip(_gaps(new, after), [*texts, ""], strict=True))


def mask_warning(old: str, new: str) -> str:
    """For a tool's result, when a mask went into the file as it stands."""
    added = new.count(MASKED) > old.count(MASKED)
    return f" {MASKED} was written as plain text: a secret cannot be copied that way." if added else ""


def _slots(mask: Mask, text: str) -> list[_Slot]:
    spans = sorted([*mask.spans(text), *(found.span() for found in re.finditer(re.escape(MASKED), text))])
    slots: list[_Slot] = []
    for start, end in spans:
        since = max(start - _NEARBY, slots[-1].end if slots else 0)
        word = _LAST_WORD.match(text[since:start][::-1])
        slots.append(_Slot(start, end, word[1][::-1] if word else "", text[start:end]))
    return slots


def _gaps(text: str, slots: Sequence[_Slot]) -> list[str]:
    starts = [0, *(slot.end for slot in slots)]
    ends = [*(slot.start for slot in slots), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _same_order(old: str, before: Sequence[_Slot], new: str, after: Sequence[_Slot]) -> bool:
    """Whether the slots pair off in turn: their labels agree, and no word has moved from one side to the other."""
    if [slot.label for slot in before] != [slot.label for slot in after]:
        return False
    lost: set[str] = set()
    gained: set[str] = set()
    for was, now in zip(_gaps(old, before), _gaps(new, after), strict=True):
        had = set(re.findall(r"\w+", was))
        has = set(re.findall(r"\w+", now))
        lost |= had - has
        gained |= has - had
    return lost.isdisjoint(gained)


def _with_tags(old: str, new: str) -> str:
    if ESCAPE not in new or defuse(old) == old:
        return new
    lines = old.split("\n")
    known = dict(zip(defuse(old).split("\n"), lines, strict=True)) | {line: line for line in lines}
    # In a file that also spells the escape out, a changed line is taken as it stands.
    changed = _unescaped(new) if _unescaped(old) == old else new
    return "\n".join(known.get(line, it) for line, it in zip(new.split("\n"), changed.split("\n"), strict=True))


def _unescaped(text: str) -> str:
    def opening(found: re.Match[str]) -> str:
        return "<" if defuse("<" + text[found.end() : found.end() + _NEARBY]).startswith(ESCAPE) else ESCAPE

    return re.sub(ESCAPE, opening, text)
