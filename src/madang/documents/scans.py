"""Pages that say what they have to say in a picture."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO

from PIL import Image, ImageOps

SIDE = 1800  # pixels: small print on an A4 page stays legible
FEW_LETTERS = 200  # as in a scanner's stamp or a caption
_SMALLEST_SIDE = 500  # below it, a picture is a logo or a seal


def as_jpeg(picture: Image.Image) -> str:
    """In Base64."""
    picture.thumbnail((SIDE, SIDE))
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    flat.save(saved := BytesIO(), "JPEG", quality=80)
    return base64.b64encode(saved.getvalue()).decode()


def pasted_scans(files: Iterable[bytes], text: str) -> Iterator[str]:
    """The large pictures of a document or slide that has hardly any text for each."""
    large = []
    for file in files:
        with suppress(OSError, Image.DecompressionBombError):  # such as a vector drawing, which the text still names
            picture = Image.open(BytesIO(file), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
            if min(picture.size) >= _SMALLEST_SIDE:
                large.append(picture)
    if sum(map(str.isalnum, text)) < FEW_LETTERS * len(large):
        for picture in large:
            with suppress(OSError):
                yield as_jpeg(picture)
