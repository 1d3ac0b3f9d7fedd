"""What Madang learns from a model's replies and refusals, and what it says about that."""

import openai
import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import DummyInput
from prompt_toolkit.output import DummyOutput

from madang.cli.chat import screen
from madang.config.loading.loader import load_config
from madang.core.identity import Route, SessionKey
from madang.core.messages import ToolResult
from madang.core.models import ToolSpec
from madang.testing import Reply
from madang.testing.household import TOKEN

TAGGED = "private reasoning\n\nand more of it\n</think>\nAnswer"
LS = ToolSpec("ls", "Lists.", {"type": "object", "properties": {}})


@pytest.mark.parametrize("restart", [False, True])
async def test_a_lone_closing_tag_is_remembered_for_good(house, restart, capsys, monkeypatch):
    house.model.script(TAGGED, "plain", TAGGED, "plain", TAGGED)
    await house.start()
    await house.say("one")
    await house.say("two")
    if restart:
        await house.stop()
        await house.start()

    async with openai.AsyncOpenAI(base_url=f"{house.url}/v1", api_key=TOKEN) as client:
        asked = [{"role": "user", "content": "three"}]
        stream = await client.chat.completions.create(model="madang", messages=asked, stream=True)
        assert "".join([each.choices[0].delta.content or "" async for each in stream if each.choices]) == "Answer"

    await house.say("four")
    monkeypatch.setattr(screen, "_Keyboard", lambda _: DummyInput())
    with create_app_session(output=DummyOutput()):
        chat = screen.ChatScreen(load_config(house.home, house.env), house.link, Route(SessionKey("main", "main"), ""))
        for update in (await house.say("five")).updates:
            chat._on_update(update)
    assert capsys.readouterr().out.split() == ["Answer"]


async def test_a_command_that_printed_no_reasoning_says_nothing_of_it(house):
    house.model.script(TAGGED)
    await house.start()
    done = await house.cli("agent", "--message", "hi")
    assert "reasoning" not in done.stdout + done.stderr


async def test_a_reply_that_credit_covers_is_asked_for_during_the_whole_turn(rig):
    refusal = "This request requires more credits. You requested up to 8192 tokens, but can only afford 1500."
    rig.server.script(Reply(refusal, status=402), Reply(calls=[("ls", {})]))
    first = await rig.ask("hi", tools=[LS])
    await rig.ask("hi", first, ToolResult.failure(first.calls[0], "none"), tools=[LS])
    assert rig.retries == [f"Asking fake/m again for a reply of at most 1,350 tokens. It said: {refusal}"]
    assert rig.last.body["max_tokens"] <= 1350
    await rig.ask("the next turn")
    assert rig.last.body["max_tokens"] == 8192


async def test_a_call_in_single_quotes_keeps_its_name_and_is_told_its_fault(house):
    house.model.script("<tool_call>{'name':'ls','arguments':{'limit':'2'}}</tool_call>", "<tool_call>{}</tool_call>")
    await house.start()
    await house.say("hi")
    results = house.model.requests[-1].tool_results
    assert ["The call was written" in result for result in results] == [True, True]
    assert "double quotes" in results[0]
    assert "length limit" not in results[0]
    assert "unnamed" not in house.model.requests[1].text


async def test_a_probe_is_held_to_the_budget(house):
    house.configure(budget={"dailyTokens": 1})
    await house.start()
    done = await house.cli("models", "status", "--probe")
    assert "budget" in done.stdout
    assert not house.model.requests


@pytest.mark.parametrize("first", [[], [Reply("and on and on", stop="length")]])
async def test_a_summary_outlasts_a_small_reply_limit_and_one_overrun(house, first):
    compaction = {"memoryFlush": {"enabled": False}, "keepRecentTokens": 1}
    house.configure(agents={"defaults": {"params": {"maxTokens": 60}, "compaction": compaction}})
    await house.start()
    for text in ("one", "two", "three"):
        await house.say(text)
    house.model.script(*first, "THE-SUMMARY")
    await house.say("/compact")
    assert house.model.requests[-1].body["max_tokens"] == 1024
    await house.say("four")
    assert "THE-SUMMARY" in house.model.requests[-1].text
    assert house.model.requests[-1].body["max_tokens"] == 60
