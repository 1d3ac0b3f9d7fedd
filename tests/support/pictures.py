import base64
import io
from pathlib import Path

from PIL import ExifTags, Image

PLACE = "SEOUL-37.5665N"
HEIC = Path(__file__).with_name("photo.heic").read_bytes()  # `photo(turned=True)`, as pillow-heif encodes it


def png(width, height):
    return saved(Image.new("RGB", (width, height), "red"), "PNG")


def photo(size=(400, 300), *, turned=False, kind="JPEG"):
    """Red on the left and blue on the right, taken in Seoul. If `turned`, red is on top once it is upright."""
    picture = Image.new("RGB", size, "blue")
    picture.paste("red", (0, 0, size[0] // 2, size[1]))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if turned else 1
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (37.0, 33.0, 59.0), ExifTags.GPS.GPSMapDatum: PLACE}
    return saved(picture, kind, exif=exif.tobytes())


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(base64.b64decode(data)))


def sent(raw):
    """As the `images` of a message by HTTP."""
    return [{"media_type": "image/png", "data": base64.b64encode(raw).decode()}]
