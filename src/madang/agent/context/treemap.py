"""The context report as a picture: each part's area is its share of the tokens."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from madang.agent.context.report import ContextItem, ContextReport
from madang.system.picture import CHAR_WIDTH, LINE_HEIGHT, Colour, Picture

_WIDTH = 1200
_HEIGHT = 800
_MARGIN = 16
_TOP = 104
_PAPER = (255, 255, 255)
_INK = (30, 34, 40)
_FREE = (228, 230, 234)
_CUT = (200, 30, 30)
_COLOURS: dict[str, Colour] = {
    "system": (200, 204, 212),
    "files": (150, 200, 240),
    "skills": (205, 180, 235),
    "tools": (250, 205, 130),
    "history": (160, 215, 170),
}


class Box(NamedTuple):
    """A rectangle of the picture, in pixels."""

    x: float
    y: float
    width: float
    height: float


def tiles(weights: Sequence[int], box: Box) -> Iterator[Box]:
    """Halves the weights and splits the longer side, again and again, which keeps the tiles nearly square."""
    if len(weights) <= 1:
        yield from [box] * len(weights)
        return
    whole = sum(weights)
    half = min(range(1, len(weights)), key=lambda at: abs(2 * sum(weights[:at]) - whole))
    share = sum(weights[:half]) / (whole or 1)
    (x, y, width, height) = box
    if width >= height:
        first = Box(x, y, width * share, height)
        second = Box(x + width * share, y, width * (1 - share), height)
    else:
        first = Box(x, y, width, height * share)
        second = Box(x, y + height * share, width, height * (1 - share))
    yield from tiles(weights[:half], first)
    yield from tiles(weights[half:], second)


def treemap(report: ContextReport) -> bytes:
    picture = Picture(_WIDTH, _HEIGHT, _PAPER)
    groups = report.groups()
    window = report.model.context_window
    totals = {group: sum(item.tokens for item in items) for group, items in groups.items()}
    inner = _WIDTH - 2 * _MARGIN
    used = report.fill.used
    picture.write(_MARGIN, _MARGIN, f"{used:,} of {window:,} tokens ({used / window:.0%})", _INK)
    picture.fill(_MARGIN, 42, inner, 18, _FREE)
    bar = legend = _MARGIN
    for group, tokens in totals.items():
        picture.fill(bar, 42, length := inner * tokens // max(window, used), 18, _COLOURS[group])
        picture.fill(legend, 74, 14, 14, _COLOURS[group])
        picture.write(legend + 22, 74, label := f"{group} {tokens:,}", _INK)
        bar = bar + length
        legend = legend + 46 + CHAR_WIDTH * len(label)
    areas = tiles(list(totals.values()), Box(_MARGIN, _TOP, inner, _HEIGHT - _TOP - _MARGIN))
    for items, area in zip(groups.values(), areas, strict=True):
        for item, box in zip(items, tiles([item.tokens for item in items], area), strict=True):
            _draw(picture, item, box)
    return picture.png()


def _draw(picture: Picture, item: ContextItem, box: Box) -> None:
    x = round(box.x)
    y = round(box.y)
    width = round(box.x + box.width) - x - 2
    height = round(box.y + box.height) - y - 2
    picture.fill(x, y, width, height, _CUT if item.cut else _COLOURS[item.group])
    picture.fill(x + 3, y + 3, width - 6, height - 6, _COLOURS[item.group])
    columns = (width - 10) // CHAR_WIDTH
    rows = (height - 8) // LINE_HEIGHT
    if columns >= 4 and rows > 0:
        figure = f"{item.tokens:,}{' cut' if item.cut else ''}"
        lines = [*textwrap.wrap(item.name, columns)[: max(rows - 1, 1)], *([figure] if len(figure) <= columns else [])]
        for row, line in enumerate(lines[:rows]):
            picture.write(x + 7, y + 7 + row * LINE_HEIGHT, line, _INK)
