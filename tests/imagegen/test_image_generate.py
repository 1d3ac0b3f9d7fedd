import base64
import io
import re
from pathlib import Path

import PIL.Image
import pytest

from madang.testing.channels.line import FakeLine
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.image_server import FORBIDDEN, KEY, FakeImageServer
from madang.testing.model_replies import Reply

GPT = "openai/gpt-image-2"
GEMINI = "google/gemini-3.1-flash-image"


@pytest.fixture
async def images(house):
    async with FakeImageServer() as server:
        house.live_at_midday()
        house.configure(models={"providers": server.providers()})
        use(house, GPT)
        yield server


def use(house, choice, **more):
    house.configure(agents={"defaults": {"mediaModels": {"image": choice}, **more}})


async def generate(house, **arguments):
    """The tool's result, and the files that the answer names."""
    house.model.script(Reply(calls=[("image_generate", {"prompt": "A heron", **arguments})]), "Done.")
    answer = await house.say("draw")
    return str(house.model.requests[-1].body["messages"][-1]), list(map(Path, re.findall("File: `(.*)`", answer.text)))


async def spent(house):
    return (await house.say("/usage")).text


async def test_openai_makes_and_edits_as_its_sdk_would_ask(house, images):
    from openai import AsyncOpenAI

    await house.start()
    hints = {"aspectRatio": "16:9", "resolution": "4K", "quality": "low", "openai": {"moderation": "low"}}
    _, files = await generate(house, count=2, filename="../왜가리.jpg", **hints)
    assert {file.name: file.read_bytes() for file in files} == dict(
        zip(["왜가리-1.png", "왜가리-2.png"], images.made, strict=True)
    )
    _, edited = await generate(house, images=list(map(str, files)))
    assert [file.read_bytes() for file in edited] == images.made[2:]
    ours = images.requests.copy()
    async with AsyncOpenAI(base_url=f"{images.url}/v1", api_key=KEY) as sdk:
        same = {"model": "gpt-image-2", "prompt": "A heron"}
        made = await sdk.images.generate(**same, n=2, size="3840x2160", quality="low", moderation="low")
        await sdk.images.edit(**same, n=1, image=[(file.name, file.read_bytes(), "image/png") for file in files])
    assert images.requests[2:] == ours
    assert base64.b64decode(made.data[0].b64_json) == images.made[3]


async def test_gemini_edits_a_photo_as_its_sdk_would_ask(house, images):
    from google.genai import types

    PIL.Image.new("RGB", (40, 20), "teal").save(house.workspace / "photo.bmp")
    use(house, GEMINI)
    await house.start()
    result, files = await generate(house, image="photo.bmp", size="2048x1152", count=2, quality="high")
    assert [file.read_bytes() for file in files] == images.made
    assert len(files) == 2
    assert "no setting for: quality" in result
    body = images.requests[0]
    config = types.GenerateContentConfig.model_validate(body["generationConfig"])
    assert config.image_config == types.ImageConfig(aspect_ratio="16:9", image_size="2K")
    sent = types.Content.model_validate(body["contents"][0]).parts[1].inline_data
    assert PIL.Image.open(io.BytesIO(sent.data)).size == (40, 20)
    assert "$0.13" in await spent(house)


@pytest.mark.parametrize(("model", "words"), [(GPT, "safety system"), (GEMINI, "IMAGE_SAFETY")])
async def test_a_refused_prompt_is_told_and_not_tried_elsewhere(house, images, model, words):
    use(house, {"primary": model, "fallbacks": [GPT, GEMINI]})
    await house.start()
    result, files = await generate(house, prompt=FORBIDDEN)
    assert words in result
    assert not files
    assert len(images.requests) == 1


async def test_a_refused_key_falls_back_under_openclaws_older_key(house, images):
    older = {"mediaModels": None, "imageGenerationModel": {"primary": GPT, "fallbacks": [GEMINI]}}
    house.configure(agents={"defaults": older}, models={"providers": {"openai": {"apiKey": "wrong-key"}}})
    await house.start()
    result, files = await generate(house)
    assert "refused the API key" in result
    assert [file.read_bytes() for file in files] == images.made


async def test_the_cost_is_held_before_and_charged_after(house, images):
    use(house, "openai/gpt-image-99", budget={"dailyUsd": 0.3})
    await house.start()
    assert (await generate(house))[1]
    assert "$0.12" in await spent(house)
    result, _ = await generate(house)  # it would cost $0.12 and fit, but could cost $0.21
    assert "spending cap" in result
    assert len(images.made) == 1


async def test_a_picture_to_edit_keeps_to_the_file_rules(house, images):
    await house.start()
    result, _ = await generate(house, image="../madang.json")
    assert "Refused" in result
    assert not images.requests


async def test_the_tool_is_absent_then_found_by_search_then_listed(house):
    async def offered():
        house.model.script(Reply(calls=[("tool_search", {"query": "draw a picture"})]))
        await house.say("go", session=f"agent:main:s{len(house.model.requests)}")
        return ["image_generate" in str(request.body) for request in house.model.requests[-2:]]

    await house.start()
    assert await offered() == [False, False]
    house.configure(models={"providers": {"google": {"apiKey": KEY}}})
    house.model.script(Reply(calls=[("image_generate", {"action": "list"})]))
    await house.say("go")
    assert GEMINI in str(house.model.requests[-1].body)
    assert "aspectRatio" not in str(house.model.requests[-2].body)
    assert (await offered())[1]
    use(house, GEMINI)
    await house.say("go", session="agent:main:listed")
    assert "aspectRatio" in str(house.model.requests[-1].body)


async def test_a_sub_agents_picture_reaches_the_chat_once(house, images):
    def respond(request):
        if "paint-a-heron" not in request.asked:
            return Reply("Here it is." if "finished" in request.asked else "Started.")
        return Reply("Painted.") if request.calls else Reply(calls=[("image_generate", {"prompt": "A heron"})])

    async with FakeTelegram() as telegram:
        rig = Rig(house, telegram)
        rig.add()
        house.model.script(Reply(calls=[("sessions_spawn", {"task": "paint-a-heron"})]))
        house.model.responder = respond
        await rig.start()
        await telegram.say("default", "ann", "go")
        shown = await rig.sees(lambda it: it.files)
        await house.stop()
    assert [file.data for it in shown for file in it.files] == images.made


async def test_no_picture_is_paid_for_where_the_chat_takes_no_files(house, images):
    async with FakeLine() as line:
        rig = Rig(house, line)
        rig.add()
        await rig.start()
        house.model.script(Reply(calls=[("image_generate", {"prompt": "A heron"})]))
        await rig.ask("draw")
        await house.stop()
    assert "LINE takes no files" in house.model.requests[-1].tool_results[-1]
    assert not images.requests
