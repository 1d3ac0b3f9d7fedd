"""Picture files as people's devices make them."""

import base64
import random
import struct
import zlib

import pytest
from PIL import Image, PngImagePlugin

from madang.system.images import FITTED_BYTES, PictureError, pictures_of
from tests.support.pictures import HEIC, PLACE, opened, photo, png, saved


def colour(picture, x, y):
    return tuple(round(value / 255) for value in picture.convert("RGB").getpixel((x, y)))


def with_text():
    info = PngImagePlugin.PngInfo()
    info.add_text("Location", PLACE)
    return saved(Image.new("RGB", (9, 9)), "PNG", pnginfo=info)


@pytest.mark.parametrize("kind", ["JPEG", "HEIC", "WEBP", "TIFF"])
async def test_a_photo_is_turned_upright_and_loses_its_place(kind):
    raw = HEIC if kind == "HEIC" else photo(turned=True, kind=kind)
    assert PLACE.encode() in raw
    (image,) = await pictures_of(raw)
    picture = opened(image.data)
    assert (image.media_type, picture.size) == ("image/jpeg", (300, 400))
    assert (colour(picture, 150, 50), colour(picture, 150, 350)) == ((1, 0, 0), (0, 0, 1))
    assert PLACE.encode() not in base64.b64decode(image.data)


@pytest.mark.parametrize("raw", [with_text(), png(9, 9) + PLACE.encode()], ids=["text", "trailer"])
async def test_a_small_picture_loses_whatever_else_it_holds(raw):
    (image,) = await pictures_of(raw)
    assert PLACE.encode() not in base64.b64decode(image.data)


async def test_a_small_bare_picture_is_untouched():
    (image,) = await pictures_of(raw := saved(Image.new("L", (30, 20)), "JPEG"))
    assert base64.b64decode(image.data) == raw


async def test_a_200_megapixel_photo_is_scaled():
    (image,) = await pictures_of(saved(Image.new("L", (16320, 12240), 200), "JPEG"))
    assert opened(image.data).size == (2000, 1500)


async def test_a_picture_that_will_not_compress_is_still_light():
    noise = Image.frombytes("L", (1500, 1000), random.Random(1).randbytes(1_500_000))
    (image,) = await pictures_of(saved(noise, "JPEG", quality=95))
    assert len(base64.b64decode(image.data)) <= FITTED_BYTES


async def test_a_long_screenshot_keeps_its_width_and_both_its_ends():
    page = Image.new("RGB", (1170, 7000), "white")
    page.paste("red", (0, 0, 1170, 1))
    page.paste("blue", (0, 6999, 1170, 7000))
    strips = [opened(it.data) for it in await pictures_of(saved(page, "PNG"))]
    assert [it.size for it in strips] == [(1170, 1810)] * 4
    assert (colour(strips[0], 0, 0), colour(strips[-1], 0, 1809)) == ((1, 0, 0), (0, 0, 1))


@pytest.mark.parametrize(
    ("picture", "shade"), [(Image.new("RGBA", (2100, 9)), 255), (Image.new("I;16", (2100, 9), 257 * 100), 100)]
)
async def test_transparency_is_white_and_16_bits_keep_their_shade(picture, shade):
    (image,) = await pictures_of(saved(picture, "PNG"))
    assert opened(image.data).getpixel((5, 5)) == (shade,) * 3


@pytest.mark.parametrize("side", [12_000, 60_000])
async def test_a_pixel_bomb_is_refused_by_its_header(side):
    raw = png(1, 1)
    header = b"IHDR" + struct.pack(">II", side, side) + raw[24:29]
    with pytest.raises(PictureError, match=r"over the limit of \d+ million"):
        await pictures_of(raw[:12] + header + struct.pack(">I", zlib.crc32(header)) + raw[33:])


@pytest.mark.parametrize("raw", [photo()[:900], HEIC[:-40]], ids=["jpeg", "heic"])
async def test_a_file_that_was_cut_short_is_refused(raw):
    with pytest.raises(PictureError, match="damaged"):
        await pictures_of(raw)
