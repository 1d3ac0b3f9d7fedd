"""Photos against Anthropic's limits on a request."""

import base64
import io

import PIL.Image
import pytest

from madang.core.messages import AssistantMessage, Text, UserMessage
from tests.models.families import picture


@pytest.fixture
def claude(anthropic_rig):
    anthropic_rig.server.family = "anthropic"
    return anthropic_rig


def sent(*images):
    pairs = ((UserMessage((Text("Look."), image)), AssistantMessage((Text("I see."),))) for image in images)
    return [*(message for pair in pairs for message in pair), "And?"]


def size(data):
    return PIL.Image.open(io.BytesIO(base64.b64decode(data))).size


async def test_the_21st_large_image_removes_none(claude):
    await claude.ask(*sent(*[picture((4000, 3000), "JPEG")] * 21))
    assert claude.server.rejected == []
    assert [size(data) for data in claude.last.images] == [(2000, 1500)] * 21


async def test_nine_heavy_photos_fit_one_request(claude):
    photo = picture((3000, 1000), noise=True)
    assert 9 * len(photo.data) > 32 * 2**20
    await claude.ask(*sent(*[photo] * 9))
    assert len(claude.last.images) == 9


async def test_past_the_limit_the_oldest_images_go_and_small_ones_are_untouched(claude):
    images = [picture((width, 1)) for width in range(1, 103)]
    await claude.ask(*sent(*images))
    assert claude.server.rejected == []
    assert claude.last.images == [image.data for image in images[2:]]
    assert claude.last.text.count("An old image was left out") == 2
