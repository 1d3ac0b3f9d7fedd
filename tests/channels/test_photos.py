"""A photo as a phone sends it."""

import base64
import io

import PIL.Image

from madang.testing.channels.service import Upload
from madang.tools.files import MAX_IMAGE_BYTES


async def test_a_photo_too_heavy_for_a_provider_reaches_the_model_scaled_down(on_slack):
    file = io.BytesIO()
    PIL.Image.effect_noise((4000, 1200), 64).save(file, "PNG")
    assert file.tell() > MAX_IMAGE_BYTES
    await on_slack.start()
    await on_slack.ask("photo", file=Upload("photo.png", "image/png", file.getvalue()))
    (shown,) = on_slack.model.requests[-1].images
    assert PIL.Image.open(io.BytesIO(base64.b64decode(shown))).size == (2000, 600)
