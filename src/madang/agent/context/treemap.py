"""The context report as a picture: each part's area is its share of the tokens."""

import io
import subprocess
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from madang.agent.context.report import ContextItem, ContextReport
from madang.core.hangul import romanised

if TYPE_CHECKING:
    from PIL import ImageDraw, ImageFont

_WIDTH = 1200
_HEIGHT = 800
_MARGIN = 16
_TOP = 104
_FONT_SIZE = 16
_COLUMN_WIDTH = 10  # a Hangul syllable takes two columns
_LINE_HEIGHT = 20
# macOS's, then Linux's usual two. Pillow looks for these in the system's font folders.
_KOREAN_FONTS = ("AppleSDGothicNeo.ttc", "NotoSansCJK-Regular.ttc", "NanumGothic.ttf")
_PAPER = (255, 255, 255)
_INK = (30, 34, 40)
_FREE = (228, 230, 234)
_CUT = (200, 30, 30)
_COLOURS = {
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
    x, y, width, height = box
    if width >= height:
        first = Box(x, y, width * share, height)
        second = Box(x + width * share, y, width * (1 - share), height)
    else:
        first = Box(x, y, width, height * share)
        second = Box(x, y + height * share, width, height * (1 - share))
    yield from tiles(weights[:half], first)
    yield from tiles(weights[half:], second)


def treemap(report: ContextReport) -> bytes:
    """The picture as a PNG file."""
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (_WIDTH, _HEIGHT), _PAPER)
    draw = ImageDraw.Draw(image)
    korean = _korean_font()
    draw.font = korean or ImageFont.load_default(_FONT_SIZE)
    groups = report.groups()
    window = report.model.context_window
    totals = {group: sum(item.tokens for item in items) for group, items in groups.items()}
    inner = _WIDTH - 2 * _MARGIN
    used = report.fill.used
    draw.text((_MARGIN, _MARGIN), f"{used:,} of {window:,} tokens ({used / window:.0%})", _INK)
    draw.rectangle((_MARGIN, 42, _MARGIN + inner, 60), _FREE)
    bar = legend = _MARGIN
    for group, tokens in totals.items():
        length = inner * tokens // max(window, used)
        label = f"{group} {tokens:,}"
        draw.rectangle((bar, 42, bar + length, 60), _COLOURS[group])
        draw.rectangle((legend, 74, legend + 14, 88), _COLOURS[group])
        draw.text((legend + 22, 81), label, _INK, anchor="lm")
        bar += length
        legend += 46 + round(draw.textlength(label))
    areas = tiles(list(totals.values()), Box(_MARGIN, _TOP, inner, _HEIGHT - _TOP - _MARGIN))
    for items, area in zip(groups.values(), areas, strict=True):
        for item, box in zip(items, tiles([item.tokens for item in items], area), strict=True):
            name = unicodedata.normalize("NFC", item.name)  # macOS stores Hangul letter by letter
            if not korean:  # Pillow's own font has little but ASCII
                name = romanised(name).encode("ascii", "backslashreplace").decode()
            _draw_tile(draw, item, name, box)
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def _draw_tile(draw: "ImageDraw.ImageDraw", item: ContextItem, name: str, box: Box) -> None:
    from wcwidth import wrap  # its tables would slow every start

    x, y, width, height = box
    corners = (x, y, x + max(width - 3, 0), y + max(height - 3, 0))
    draw.rectangle(corners, _COLOURS[item.group], outline=_CUT if item.cut else None, width=3)
    columns = int(width - 12) // _COLUMN_WIDTH
    rows = int(height - 10) // _LINE_HEIGHT
    if columns >= 4 and rows > 0:
        figure = f"{item.tokens:,}{' cut' if item.cut else ''}"
        lines = [*wrap(name, columns)[: max(rows - 1, 1)], *([figure] if len(figure) <= columns else [])]
        for row, line in enumerate(lines[:rows]):
            draw.text((x + 7, y + 5 + row * _LINE_HEIGHT), line, _INK)


def _korean_font() -> "ImageFont.FreeTypeFont | None":
    from PIL import ImageFont

    names = list(_KOREAN_FONTS)
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["fc-list", "-f", "%{file}\\n", ":lang=ko"], capture_output=True, text=True, timeout=5)
        names += sorted(listing.stdout.splitlines())
    for name in names:
        with suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)
    return None
