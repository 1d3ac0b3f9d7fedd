"""`madang models check`, and a cut prompt, in a whole gateway."""

import base64
import io
import re

import pytest
from PIL import Image

from madang.core.events import Notice
from madang.core.messages import Usage
from madang.testing.channels.rig import Rig
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.model_server import Reply

COLOURS = {(255, 0, 0): "red", (0, 128, 0): "green", (0, 0, 255): "blue", (255, 255, 0): "yellow"}
ROW = {"id": "model", "contextWindow": 1_000_000, "cost": {"input": 5, "output": 25}}


def able(request):
    if request.images:
        return COLOURS[Image.open(io.BytesIO(base64.b64decode(request.images[0]))).getpixel((0, 0))]
    if request.tool_results:
        return f"It is {request.tool_results[-1]}."
    if request.tools:
        return Reply(calls=[(request.tools[0], {"door": "garden"})])
    if words := re.findall(r"key word is (\w+)", request.asked):
        return " and ".join(words)
    return Reply("1, 2, 3, 4, 5", thinking="Let me see.")


def cutting(tokens):
    return lambda request: Reply("from a part", usage=Usage(tokens, 1)) if request.tokens > tokens else able(request)


@pytest.fixture
async def house(house):
    house.configure(models={"providers": {"fake": {"models": [ROW], "maxRetries": 0}}})
    house.model.responder = able
    await house.start()
    return house


async def step(house, name):
    return await house.link.call("POST", f"/api/models/check?step={name}")


async def window(house):
    return (await house.link.call("GET", "/api/models/status"))["models"][0]["contextWindow"]


async def test_the_cost_is_told_first_and_holds_and_is_metered(house):
    asked = await house.cli("models", "check", "--deep")
    assert asked.code == 1
    assert "--yes" in asked.stderr
    assert house.model.requests == []
    told = float(re.search(r"\$(\d+\.\d+)", asked.stderr)[1])
    assert told < 1
    done = await house.cli("models", "check", "--deep", "--yes", "--json")
    results = done.json["models"][0]["results"]
    assert {result["step"]: result["status"] for result in results} == dict.fromkeys(
        ("streaming", "tools", "image", "thinking", "window"), "ok"
    )
    assert done.code == 0
    assert 0 < sum(result["usage"]["costUsd"] for result in results) < told
    house.configure(budget={"monthlyUsd": 0.1})
    assert "spending cap" in (await step(house, "streaming"))["message"]


async def test_the_report_has_the_providers_reason_and_no_secret_and_names_a_backend(house):
    house.model.script(Reply("Region mars is closed to fake-model-key\x1b[2J", status=400))
    done = await house.cli("models", "check", "fake/model", "claude-cli/sonnet")
    assert done.code == 1
    assert "Region mars is closed" in done.stdout
    assert "fake-model-key" not in done.stdout
    assert "\x1b" not in done.stdout
    assert "claude-cli/sonnet was not checked" in done.stdout


async def test_a_model_that_only_says_ok_passes_no_step(house):
    house.model.responder = None
    statuses = [(await step(house, name))["status"] for name in ("streaming", "tools", "image", "thinking", "window")]
    assert statuses == ["limited", "failed", "failed", "limited", "limited"]


async def test_the_check_learns_a_window_and_forgets_it_once_the_server_reads_more(house):
    house.model.responder = cutting(4096)
    assert "read only 4,096" in (await step(house, "window"))["message"]
    house.model.script(Reply(status=403))
    await step(house, "window")
    assert await window(house) == 4096
    house.model.responder = able
    assert (await step(house, "window"))["status"] == "ok"
    assert await window(house) == 1_000_000


async def test_a_turn_on_a_cut_prompt_is_summarised_and_answered_again_and_the_window_is_kept(house):
    house.model.responder = None
    for _ in range(6):
        await house.say("word " * 2500)
    house.model.responder = lambda request: cutting(8000)(request) if request.tokens > 8000 else None
    answer = await house.say("<<last>>")
    assert answer.text == "ack:last"
    assert any("fit 8,000 tokens" in update.text for update in answer.updates if isinstance(update, Notice))
    await house.stop()
    await house.start()
    assert "taken to be 8,000 tokens" in (await house.cli("models", "status")).stdout
    house.configure(models={"providers": {"fake": {"models": [{**ROW, "contextWindow": 64_000}]}}})
    assert await window(house) == 64_000


async def test_the_owner_is_told_of_a_learned_window_in_their_chat(house):
    async with FakeTelegram() as service:
        rig = Rig(house, service)
        rig.add()
        await house.stop()
        house.model.responder = None
        await rig.start()
        await rig.ask("hello")
        house.model.responder = cutting(4096)
        await step(house, "window")
        [shown] = [each for each in await rig.sees("summarised to fit") if "summarised to fit" in each.text]
        assert "fake/model read only 4,096" in shown.text
        await house.stop()
