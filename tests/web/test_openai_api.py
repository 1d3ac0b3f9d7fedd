import asyncio
import base64

import aiohttp
import openai
import pytest

from madang.testing import Reply
from madang.testing.household import PATIENCE_SECONDS, TOKEN
from tests.support.pictures import png


@pytest.fixture
async def client(house):
    house.configure(agents={"entries": {"main": {"default": True}, "coach": {}}})
    house.write("SOUL.md", "I am the coach.", "coach")
    await house.start()
    async with openai.AsyncOpenAI(base_url=f"{house.url}/v1", api_key=TOKEN) as client:
        yield client


def user(text):
    return {"role": "user", "content": text}


async def test_user_selects_a_lasting_session_and_model_an_agent(client, house):
    for tag, model in (("a", "madang/coach"), ("b", "openclaw/coach")):
        answer = await client.chat.completions.create(model=model, user="U1", messages=[user(f"<<{tag}>>")])
    assert answer.choices[0].message.content == "ack:b"
    assert answer.usage.total_tokens > 0
    assert "ack:a" in house.model.requests[1].text
    assert "I am the coach." in house.model.requests[1].system
    assert (await house.explain())["sessionKey"] == "agent:coach:openai-user:u1"
    assert [model.id async for model in client.models.list()] == ["madang", "madang/main", "madang/coach"]


async def test_without_user_the_callers_own_history_is_the_conversation(client, house):
    messages = [{"role": "system", "content": "Be terse."}, user("q1"), {"role": "assistant", "content": "a1"}]
    for _ in range(2):
        await client.chat.completions.create(model="madang", messages=[*messages, user("q2")])
        request = house.model.requests[-1]
        assert [text[-2:] for _, text in request.messages] == ["q1", "a1", "q2"]
        assert "Be terse." in request.system


async def test_a_history_that_comes_with_user_is_the_conversation_and_a_lone_message_continues_the_session(
    client, house
):
    async def seen(*messages, **options):
        await client.chat.completions.create(model="madang", user="U1", messages=messages, **options)
        return [text[-2:] for _, text in house.model.requests[-1].messages]

    house.model.script("a1", "a2", "a3", "a4", "a5")
    brought = (user("h1"), {"role": "assistant", "content": "h2"})
    assert await seen(user("q1")) == ["q1"]
    assert await seen(*brought, user("q2")) == ["h1", "h2", "q2"]
    assert await seen(user("q3")) == ["q1", "a1", "q3"]
    named = {"x-madang-session-key": "work"}
    await seen(user("q4"), extra_headers=named)
    assert await seen(*brought, user("q5"), extra_headers=named) == ["q4", "a4", "q5"]


async def test_a_request_with_the_callers_own_tools_and_their_earlier_calls_is_answered(client, house):
    clock = {"name": "get_current_timestamp", "parameters": {"type": "object", "properties": {}}}
    call = {"id": "c1", "type": "function", "function": {"name": clock["name"], "arguments": "{}"}}
    messages = [
        user("q1"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "noon"},
        {"role": "assistant", "content": "a1"},
        user("<<q2>>"),
    ]
    answer = await client.chat.completions.create(
        model="madang", messages=messages, tools=[{"type": "function", "function": clock}], tool_choice="auto"
    )
    assert answer.choices[0].message.content == "ack:q2"
    assert clock["name"] not in str(house.model.requests[0].body)


async def test_openclaws_headers_choose_agent_session_and_model(client, house):
    headers = {"x-openclaw-agent-id": "coach", "x-openclaw-session-key": "work", "x-openclaw-model": "fake/big"}
    await client.chat.completions.create(model="openclaw", messages=[user("hi")], extra_headers=headers)
    assert (await house.explain())["sessionKey"] == "agent:coach:work"
    assert house.model.requests[0].model == "big"


async def streamed(client, **options):
    stream = await client.chat.completions.create(model="madang", messages=[user("hi")], stream=True, **options)
    chunks = [chunk async for chunk in stream]
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices), chunks


async def test_a_stream_carries_each_step_once_and_ends_with_usage(client, house):
    house.model.script(Reply(text="Let me look.", calls=[("read", {"path": "x"})]), "없습니다. Nothing there.")
    text, chunks = await streamed(client, stream_options={"include_usage": True})
    assert text == "Let me look.\n\n없습니다. Nothing there."
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert chunks[-1].usage.completion_tokens > 0


async def test_a_stream_begins_while_the_model_is_still_writing(client, house):
    story, rest = "A long story begins and goes on", asyncio.Event()
    house.model.script(Reply(text=story, hold=rest))
    stream = await client.chat.completions.create(model="madang", messages=[user("hi")], stream=True)
    pieces = (text async for chunk in stream if chunk.choices and (text := chunk.choices[0].delta.content))
    first = await asyncio.wait_for(anext(pieces), PATIENCE_SECONDS)  # the model cannot end its reply before this
    rest.set()
    assert first + "".join([piece async for piece in pieces]) == story


async def test_a_silent_reply_is_empty_even_when_streamed(client, house):
    house.model.script("NO_REPLY", "NO way")
    assert [(await streamed(client))[0] for _ in range(2)] == ["", "NO way"]


async def test_a_failed_turn_is_an_error_that_the_client_does_not_repeat(client, house):
    house.configure(models={"providers": {"fake": {"maxRetries": 0}}})
    house.model.responder = lambda request: Reply(status=500)
    with pytest.raises(openai.InternalServerError):
        await client.chat.completions.create(model="madang", messages=[user("hi")])
    assert len(await house.services.store.runs.recent()) == 1
    with pytest.raises(openai.APIError):
        await streamed(client)


async def test_an_image_reaches_the_model(client, house):
    url = "data:image/png;base64," + base64.b64encode(png(1, 1)).decode()
    await client.chat.completions.create(
        model="madang", messages=[user([{"type": "image_url", "image_url": {"url": url}}])]
    )
    assert len(house.model.requests[0].images) == 1


async def test_bad_requests_get_a_clear_4xx_and_start_nothing(client, house):
    image = {"type": "image_url", "image_url": {"url": f"{house.model.url}/a.png"}}
    cases = [
        ({"data": b"{not json"}, 400, "not JSON"),
        ({"data": b"[" * 100_000}, 400, "not JSON"),
        ({"json": []}, 400, "not valid"),
        ({"json": {"model": "madang"}}, 400, "messages"),
        ({"json": {"messages": [user("  ")]}}, 400, "not empty"),
        ({"json": {"messages": [user(7)]}}, 400, "content"),
        ({"json": {"messages": [user([image])]}}, 400, "data: URL"),
        ({"json": {"messages": [user("x" * 1_000_001)]}}, 400, "characters"),
        ({"json": {"messages": [user("hi")], "tool_choice": "required"}}, 400, "own tools"),
        ({"json": {"messages": [user("hi")], "tool_choice": {"type": "function"}}}, 400, "own tools"),
        ({"json": {"messages": [user("hi")], "model": "madang/nobody"}}, 404, "main, coach"),
        ({"json": {"messages": [user("hi")], "model": "gpt-5"}}, 404, "names an agent"),
        ({"json": {"messages": [user("hi")]}, "headers": {"x-openclaw-session-key": "cron:1"}}, 400, "gateway's own"),
        ({"json": {"messages": [user("x" * (101 << 20))]}}, 413, "100 MB"),
    ]
    for options, status, words in cases:
        async with house.http.post(f"{house.url}/v1/chat/completions", **options) as response:
            assert (response.status, words in (await response.json())["error"]["message"]) == (status, True), words
    assert not await house.services.store.sessions.recent()


async def test_the_commands_own_api_takes_no_image_that_a_provider_would_refuse(client, house):
    for data in ("AA", base64.b64encode(b"<svg/>").decode()):
        message = {"id": data, "text": "look", "images": [{"media_type": "image/png", "data": data}]}
        async with house.http.post(f"{house.url}/api/messages", json=message) as response:
            assert (response.status, "The picture cannot be read" in await response.text()) == (400, True)
    assert not await house.services.store.sessions.recent()


async def test_everything_but_healthz_needs_the_token(client, house):
    async with aiohttp.ClientSession() as stranger:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}):
            for path, status in (("/healthz", 200), ("/v1/models", 401), ("/api/status", 401), ("/api/events", 401)):
                async with stranger.get(house.url + path, headers=headers) as response:
                    assert response.status == status


async def test_with_no_model_a_turn_answers_with_how_to_set_one_up(client, house):
    house.configure(agents={"defaults": {"model": None}}, models=None)
    answer = await client.chat.completions.create(model="madang", messages=[user("hi")])
    assert "ANTHROPIC_API_KEY" in answer.choices[0].message.content
