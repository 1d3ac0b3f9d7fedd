"""The child that scales an image down: the image on stdin, and a JPEG on stdout. Decoders are not trusted."""

import resource
import sys
from contextlib import suppress
from io import BytesIO

from PIL import Image, ImageOps

_LIMITS = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: 30, resource.RLIMIT_AS: 2 << 30}


def main(side: int) -> None:
    for limit, most in _LIMITS.items():
        with suppress(ValueError, OSError):  # macOS has no limit on memory
            resource.setrlimit(limit, (most, most))
    opened = Image.open(BytesIO(sys.stdin.buffer.read()), formats=("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"))
    opened.thumbnail((side, side))
    picture = ImageOps.exif_transpose(opened).convert("RGBA")
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    flat.save(sys.stdout.buffer, "JPEG", quality=85)


if __name__ == "__main__":
    main(int(sys.argv[1]))
