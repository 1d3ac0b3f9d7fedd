"""The child that makes a picture fit for a model, as decoders are not trusted.

It reads the file on stdin, and prints `{"pictures": [[media type, base64], ...]}` or `{"error": "..."}`.
"""

import base64
import json
import math
import sys
from collections.abc import Iterator
from io import BytesIO

from pi_heif.as_plugin import register_heif_opener
from PIL import Image, ImageOps

from madang.system.limited import limit_this_process

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "HEIF", "AVIF", "BMP", "TIFF")
_CAMERA_FORMATS = ("JPEG", "MPO", "HEIF")
_CAMERA_MEGAPIXELS = 260
_OTHER_MEGAPIXELS = 120
_MEMORY_BYTES = 4 << 30  # a HEIC photo is decoded whole
_CPU_SECONDS = 100
_SIDE = 2000  # Anthropic's limit in a request with over 20 images
_LONG_RATIO = 2.5  # longer than any phone's screen
_STRIP_WIDTH = 1400
_MAX_STRIPS = 8
_OVERLAP = 80  # so that a line of text is whole in one strip or the next
_SCALE_AND_QUALITY = ((1, 85), (1, 70), (0.8, 70), (0.8, 55), (0.6, 55), (0.4, 55), (0.2, 55))
# Any other metadata may say where a picture was taken.
_PLAIN_INFO = {"dpi", "gamma", "srgb", "chromaticity", "transparency", "aspect", "progressive", "progression"}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


class _TooLargeError(Exception):
    pass


def _fitted(raw: bytes, most_bytes: int) -> list[tuple[str, bytes]]:
    opened = Image.open(BytesIO(raw), formats=_FORMATS)
    kind = opened.format or ""
    limit = _CAMERA_MEGAPIXELS if kind in _CAMERA_FORMATS else _OTHER_MEGAPIXELS
    if opened.width * opened.height > limit * 1_000_000:
        raise _TooLargeError(f"it has {opened.width:,} by {opened.height:,} pixels, over the limit of {limit} million")
    if len(raw) <= most_bytes and max(opened.size) <= _SIDE and _is_bare(opened, raw):
        return [(kind, raw)]
    lossless = kind in ("PNG", "GIF", "BMP")
    return [_encoded(strip, most_bytes, lossless=lossless) for strip in _strips(_upright(opened))]


def _is_bare(opened: Image.Image, raw: bytes) -> bool:
    """Whether the file is of a kind that every provider takes, and holds nothing but pixels."""
    opened.load()  # a PNG's metadata may follow its pixels
    return (
        opened.format in _ENDINGS
        and raw.endswith(_ENDINGS[opened.format])
        and opened.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
        and all(key in _PLAIN_INFO or str(key).startswith("jfif") for key in opened.info)
        and all(marker == "APP0" for marker, _ in getattr(opened, "applist", ()))
        and not getattr(opened, "private_chunks", ())
    )


def _upright(opened: Image.Image) -> Image.Image:
    """In RGB on white, with no metadata, and no larger than its strips need."""
    short, long = sorted(opened.size)
    scale = min(1, max(_SIDE / long, _STRIP_WIDTH / short))
    opened.draft(None, (math.ceil(opened.width * scale), math.ceil(opened.height * scale)))
    ImageOps.exif_transpose(opened, in_place=True)
    picture = opened.point(lambda value: value / 257) if opened.mode.startswith("I;16") else opened
    if picture.mode not in ("RGB", "L") or picture.has_transparency_data:
        picture = picture.convert("RGBA")
    is_long = picture.height > max(_SIDE, picture.width * _LONG_RATIO)
    picture.thumbnail((_STRIP_WIDTH, _MAX_STRIPS * (_SIDE - _OVERLAP)) if is_long else (_SIDE, _SIDE))
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    return flat


def _strips(picture: Image.Image) -> Iterator[Image.Image]:
    """A long screenshot is cut across, as its text could not be read if it were scaled to one picture."""
    count = max(1, math.ceil((picture.height - _OVERLAP) / (_SIDE - _OVERLAP)))
    step = math.ceil((picture.height - _OVERLAP) / count)
    for number in range(count):
        yield picture.crop((0, number * step, picture.width, min((number + 1) * step + _OVERLAP, picture.height)))


def _encoded(picture: Image.Image, most_bytes: int, *, lossless: bool) -> tuple[str, bytes]:
    if lossless and len(data := _saved(picture, "PNG")) <= most_bytes:
        return "PNG", data
    for scale, quality in _SCALE_AND_QUALITY:
        data = _saved(ImageOps.scale(picture, scale), "JPEG", quality=quality, optimize=True)
        if len(data) <= most_bytes:
            break
    return "JPEG", data


def _saved(picture: Image.Image, kind: str, **options: object) -> bytes:
    file = BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def main(most_bytes: int) -> dict[str, object]:
    limit_this_process(memory=_MEMORY_BYTES, seconds=_CPU_SECONDS)
    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.MAX_IMAGE_PIXELS = _CAMERA_MEGAPIXELS * 1_000_000
    try:
        fitted = _fitted(sys.stdin.buffer.read(), most_bytes)
    except _TooLargeError as error:
        return {"error": f"{error}. Send a smaller copy"}
    except Image.DecompressionBombError:
        return {"error": f"it is over the limit of {_CAMERA_MEGAPIXELS} million pixels. Send a smaller copy"}
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError):
        return {"error": "it is damaged, or in a format that is not supported. Send it again as a JPEG or PNG"}
    return {"pictures": [(f"image/{kind.lower()}", base64.b64encode(data).decode()) for kind, data in fitted]}


if __name__ == "__main__":
    json.dump(main(int(sys.argv[1])), sys.stdout)
