"""Cut styled text into messages that fit, measured as they will be sent."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from wcwidth import iter_graphemes

from madang.channels.render.layout import lay_out
from madang.channels.render.runs import Run, sliced, spell_out_links, text_of
from madang.core.errors import MadangError

SMALLEST_LIMIT = 64  # room for one character in every style at once

# Where a reader would rather have a cut, best first: paragraph, line, sentence, word.
_BREAKS = tuple(map(re.compile, (r"\n\n", r"\n", r"[.!?] |[。！？]", r"\s")))
_BLANK_LINES = re.compile(r"(?:[^\S\n]*\n)*")


def utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def utf8_bytes(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


@dataclass(frozen=True, slots=True)
class Format:
    """How one service wants its text."""

    write: Callable[[Sequence[Run]], str]
    limit: int
    measure: Callable[[str], int] = len  # the size of written text, in the unit of `limit`
    accepts: Callable[[str], bool] = lambda _: True  # any further bound that shorter text would meet
    monospace: bool = True  # whether a table can be a grid in a code block

    def __post_init__(self) -> None:
        if self.limit < SMALLEST_LIMIT:
            raise MadangError(f"A message limit of {self.limit} is too small. Use {SMALLEST_LIMIT} or more.")

    def within(self, limit: int | None) -> "Format":
        """The same format under a user's own limit, which can only lower the service's."""
        return replace(self, limit=max(SMALLEST_LIMIT, min(limit, self.limit))) if limit else self

    def fits(self, written: str) -> bool:
        return self.measure(written) <= self.limit and self.accepts(written)

    def split(self, markdown: str) -> list[str]:
        """The messages that say `markdown`, in order. None is blank, so blank text gives none."""
        runs = spell_out_links(lay_out(markdown, monospace=self.monospace), longer_than=self.limit // 4)
        return list(self._parts(runs))

    def _parts(self, runs: list[Run]) -> Iterator[str]:
        text = text_of(runs).rstrip()
        start = 0
        offsets = [0, *accumulate(len(run.text) for run in runs)]
        while start < len(text):
            if blank := _BLANK_LINES.match(text, start):
                start = blank.end()
            # No unit is larger than a character, so one more than the limit shows whether the rest fits.
            end = min(start + self.limit + 1, len(text))
            first = bisect_right(offsets, start) - 1
            window = sliced(runs[first : bisect_left(offsets, end)], start - offsets[first], end - offsets[first])
            size = self._cut(window)
            if text[start : start + size].strip():
                yield self._head(window, size)
            start += size

    def _head(self, runs: list[Run], size: int) -> str:
        return self.write(sliced(runs, 0, len(text_of(runs)[:size].rstrip())))

    def _cut(self, window: list[Run]) -> int:
        """How many characters of the window make the next message."""
        text = text_of(window)

        def overflows(size: int) -> bool:
            return size > self.limit or not self.fits(self._head(window, size))

        if not overflows(len(text)):
            return len(text)
        most = max(1, bisect_left(range(len(text)), True, key=overflows) - 1)
        edges = [edge for edge in accumulate(map(len, iter_graphemes(text))) if edge <= most]
        late_edges = {edge for edge in edges if edge > most // 2}
        breaks = [
            found.end()
            for pattern in _BREAKS
            for found in reversed(list(pattern.finditer(text, 0, most)))
            if found.end() in late_edges
        ]
        # Only a grapheme that is itself larger than a message is cut between its code points.
        return next((size for size in (*breaks, *reversed(edges)) if not overflows(size)), most)
