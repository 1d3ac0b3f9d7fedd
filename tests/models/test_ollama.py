"""Ollama's own API, against a fake. `local/test_real_servers.py` has the real one."""

from dataclasses import replace

import pytest

from madang.core.messages import Image, Text, Thinking, ToolResult, Usage, UserMessage
from madang.core.models import ModelError, ToolSpec
from madang.testing.model_server import Reply
from madang.testing.ollama import FakeOllama

WEATHER = ToolSpec("weather", "The weather.", {"properties": {"city": {"type": "string"}}})
PICTURE = Image(media_type="image/png", data="aGk=")
LONG = "word " * 8000


@pytest.fixture
async def ollama(rig):
    async with FakeOllama() as server:
        yield replace(rig, server=server, api="ollama").configure()


async def test_a_turn_with_thinking_a_tool_and_images(ollama):
    asked = UserMessage((Text("Is it like this in 서울?"), PICTURE))
    ollama.server.script(Reply("Looking.", [("weather", {"city": "서울"})], "Hmm.", usage=Usage(50, 7)), "It is.")
    first = await ollama.ask(asked, tools=[WEATHER], thinking="high")
    [call] = first.calls
    assert first.content[:2] == (Thinking("Hmm."), Text("Looking."))
    assert (first.stop, call.arguments, first.usage.input, first.usage.output) == ("tool_use", {"city": "서울"}, 50, 7)
    await ollama.ask(asked, first, ToolResult(call.id, call.name, (Text("sunny"), PICTURE)), tools=[WEATHER])
    assert ollama.streamed == "Looking.It is."
    assert [request.native["think"] for request in ollama.server.requests] == [True, False]
    function = {"name": "weather", "arguments": {"city": "서울"}}
    calls = [{"id": call.id, "function": function}]
    assert ollama.last.native["messages"][1:] == [
        {"role": "user", "content": "Is it like this in 서울?", "images": ["aGk="]},
        {"role": "assistant", "content": "Looking.", "thinking": "Hmm.", "tool_calls": calls},
        {"role": "tool", "content": "sunny", "tool_name": "weather", "tool_call_id": call.id, "images": ["aGk="]},
    ]


@pytest.mark.parametrize(
    ("name", "path", "api"),
    [
        ("ollama", "/v1", "openai-completions"),  # what first run used to write
        ("ollama", "/v1", None),
        ("ollama", "", None),
        ("ollama", "", "ollama"),
        ("study", "/", "ollama"),
        ("study", "/v1", "ollama"),
        ("study", "/v1", "openai-completions"),
    ],
)
async def test_every_way_to_name_ollama_has_a_long_prompt_read_whole(ollama, name, path, api):
    provider = {"baseUrl": ollama.server.url + path, **({"api": api} if api else {})}
    ollama.configure(providers={name: provider}, defaults={"model": f"{name}/qwen3:4b"})
    assert (await ollama.ask(LONG)).usage.input > 10_000
    assert ollama.last.native["options"]["num_ctx"] == 16_384


async def test_a_proxy_that_has_only_v1_still_works(rig):
    rig.configure(providers={"ollama": {"baseUrl": f"{rig.server.url}/v1"}}, defaults={"model": "ollama/m"})
    assert (await rig.ask()).content == (Text("ok"),)


@pytest.mark.parametrize(
    ("row", "server", "env", "window"),
    [
        ({}, {"trained_window": 8192}, {}, 8192),
        ({}, {"parameters": 'stop    "x"\nnum_ctx      40000'}, {}, 40_000),
        ({}, {}, {"OLLAMA_CONTEXT_LENGTH": "64000"}, 64_000),
        ({"id": "gpt-oss:120b-cloud"}, {}, {}, 131_072),
        ({"contextWindow": 65_536}, {"parameters": "num_ctx 40000"}, {}, 65_536),
        ({"contextWindow": 10**6}, {}, {}, 131_072),
        ({"contextWindow": 131_072, "contextTokens": 32_000}, {}, {}, 32_000),
        ({"contextWindow": 131_072, "params": {"num_ctx": 24_000}}, {}, {}, 24_000),
    ],
)
async def test_the_window_that_ollama_is_asked_for(ollama, row, server, env, window):
    vars(ollama.server).update(server)
    row = {"id": "m", **row}
    ollama.configure(provider={"models": [row]}, env=env, defaults={"model": f"fake/{row['id']}"})
    await ollama.ask()
    assert ollama.last.native["options"]["num_ctx"] == window
    assert ollama.pool.chain("main")[0].context_window == window


async def test_a_prompt_past_the_window_is_an_overflow(ollama):
    with pytest.raises(ModelError) as raised:
        await ollama.ask(LONG * 2)
    assert raised.value.kind == "overflow"
    assert len(ollama.server.rejected) == 1


async def test_a_model_that_only_chats_still_answers(ollama):
    ollama.server.capabilities = ["completion"]
    await ollama.ask(UserMessage((Text("Look."), PICTURE)), tools=[WEATHER], thinking="low")
    assert "could not be shown" in ollama.last.asked
    await ollama.ask("Again.", tools=[WEATHER])
    assert sum("cannot call tools" in notice for notice in ollama.notices) == 1


async def test_gpt_oss_is_given_a_level(ollama):
    await ollama.ask(model="fake/gpt-oss:20b", thinking="xhigh")
    assert ollama.last.native["think"] == "high"


async def test_a_reply_that_reached_its_limit_says_so(ollama):
    ollama.server.script(Reply("It was a", stop="length"))
    assert (await ollama.ask()).stop == "length"


@pytest.mark.parametrize(
    ("reply", "kind", "said"),
    [
        (Reply("model 'm' not found", status=404), "not_found", "ollama pull m"),
        (Reply("model requires more system memory (9 GiB) than is available", status=500), "setup", "contextWindow"),
        (Reply(raw=[{"message": {"content": "It"}}, {"error": "runner stopped"}]), "overloaded", "failing"),
        (Reply(raw=[{"message": {"content": "It"}}]), "network", "before the reply was complete"),
    ],
)
async def test_errors_name_the_cause(ollama, reply, kind, said):
    ollama.server.script(reply)
    with pytest.raises(ModelError, match=said) as raised:
        await ollama.ask()
    assert raised.value.kind == kind
