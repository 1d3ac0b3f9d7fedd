import asyncio
import json

import pytest

from madang.core.events import ThinkingDelta
from madang.core.messages import (
    AssistantMessage,
    Image,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    text_of,
)
from madang.core.models import ToolSpec
from madang.testing.model_server import Reply

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
PNG = Image("image/png", "aGVsbG8=")


def results(reply):
    return [ToolResult(call.id, call.name, (Text("done"),)) for call in reply.calls]


def chunks(*deltas, finish="stop"):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return Reply(raw=[*events, {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}])


async def test_text_streams_before_the_reply_ends(wired):
    hold = asyncio.Event()
    wired.server.script(Reply("안녕하세요, 반갑습니다 😀", hold=hold, usage=Usage(10, 5, 7)))
    asking = asyncio.create_task(wired.ask("hi"))
    async with asyncio.timeout(30):
        while wired.streamed != "안녕하세요, 반갑습니다 😀":
            await asyncio.sleep(0.005)
    assert not asking.done()
    hold.set()
    assert await asking == AssistantMessage((Text(wired.streamed),), "fake/m", "end", Usage(10, 5, 7))
    assert (wired.last.system, wired.last.messages) == ("You are a test.", [("user", "hi")])
    assert wired.last.key == "fake-model-key"


async def test_parallel_tool_calls_and_their_results_round_trip(wired):
    wired.server.script(Reply("Looking.", calls=[("read", {"path": "회의.md"}), ("read", {})]))
    reply = await wired.ask("hi", tools=[READ])
    assert (reply.stop, [call.arguments for call in reply.calls]) == ("tool_use", [{"path": "회의.md"}, {}])
    await wired.ask("hi", reply, *results(reply), "and then", tools=[READ])
    assert wired.last.tools == ["read"]
    assert wired.last.calls == [("read", {"path": "회의.md"}), ("read", {})]
    assert [role for role, _ in wired.last.messages] == ["user", "assistant", "tool", "tool", "user"]


async def test_images_reach_the_model_from_users_and_from_tools(wired):
    calls = AssistantMessage((ToolCall("a", "read"), ToolCall("b", "read")))
    shot = Image("image/jpeg", "c2hvdA==")
    history = [UserMessage((Text("see"), PNG)), calls, ToolResult("a", "read", (shot,)), results(calls)[1]]
    await wired.ask(*history)
    assert wired.last.images == [PNG.data, shot.data]


async def test_a_text_only_model_is_told_of_an_image_but_not_sent_it(wired):
    wired.configure(provider={"models": [{"id": "m", "input": ["text"]}]})
    await wired.ask(UserMessage((PNG,)))
    assert not wired.last.images
    assert "image was here" in wired.last.asked


async def test_thinking_streams_apart_from_the_answer_and_goes_back_with_its_calls(wired):
    wired.server.script(Reply(thinking="Let me see the file.", calls=[("read", {})]))
    reply = await wired.ask("hi", thinking="low")
    assert "".join(e.text for e in wired.events if isinstance(e, ThinkingDelta)) == "Let me see the file."
    assert not wired.streamed
    await wired.ask("hi", reply, *results(reply), thinking="low")
    assert "Let me see the file." in json.dumps(wired.last.body)
    assert not wired.server.rejected


async def test_a_history_moves_between_providers(rig):
    rig.configure(providers={"other": rig.server.provider("anthropic-messages")})
    history = ["start"]
    for model in ("other/a", "fake/m", "other/b", "other/a"):
        rig.server.script(Reply(thinking=f"secret of {model}", calls=[("read", {})]))
        reply = await rig.ask(*history, model=model, thinking="high")
        assert json.dumps(rig.last.body).count("secret of") == (len(history) > 5)
        history += [reply, *results(reply)]
    assert not rig.server.rejected


@pytest.mark.parametrize(
    ("model", "level", "limit", "expected"),
    [
        ("claude-opus-5-5", "xhigh", None, ("adaptive", None, "xhigh")),
        ("claude-sonnet-4-6", "xhigh", None, ("adaptive", None, "high")),
        ("claude-sonnet-4-6", "adaptive", None, ("adaptive", None, None)),
        ("claude-haiku-4-5-20251001", "medium", None, ("enabled", 8192, None)),
        ("claude-sonnet-4-20250514", "max", 2000, ("enabled", 1500, None)),
        ("claude-haiku-4-5", "high", 256, (None, None, None)),
        ("claude-opus-5", "off", None, (None, None, None)),
    ],
)
async def test_each_claude_gets_the_kind_of_thinking_it_takes(anthropic_rig, model, level, limit, expected):
    await anthropic_rig.ask(model=f"fake/{model}", thinking=level, max_tokens=limit)
    body = anthropic_rig.last.body
    thinking = body.get("thinking", {})
    assert (
        thinking.get("type"),
        thinking.get("budget_tokens"),
        body.get("output_config", {}).get("effort"),
    ) == expected
    assert body["max_tokens"] == (limit or 32_000)


async def test_cache_markers_cover_the_prefix_and_the_end_of_the_previous_request(anthropic_rig):
    rig, history = anthropic_rig, ["one"]
    for text in ("two", "three"):
        history += [await rig.ask(*history, tools=[READ]), text]
    await rig.ask(*history, tools=[READ])
    body = rig.last.body
    assert "cache_control" in body["tools"][-1]
    assert "cache_control" in body["system"][-1]
    assert [i for i, m in enumerate(body["messages"]) if "cache_control" in m["content"][-1]] == [2, 4]


async def test_unknown_blocks_go_back_untouched_to_their_own_model_alone(anthropic_rig):
    novel = {"type": "server_tool_use", "id": "s1", "name": "search", "input": {}}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "redacted_thinking", "data": "xyz"}},
        {"type": "a_future_event"},
        {"type": "content_block_start", "index": 1, "content_block": novel},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"q":1}'}},
        {"type": "content_block_start", "index": 2, "content_block": {"type": "text", "text": "Found."}},
        {"type": "message_stop"},
    ]
    anthropic_rig.server.script(Reply(raw=events))
    reply = await anthropic_rig.ask("hi")
    await anthropic_rig.ask("hi", reply, "more")
    sent = anthropic_rig.last.body["messages"][1]["content"]
    assert sent[:2] == [{"type": "redacted_thinking", "data": "xyz"}, {**novel, "input": {"q": 1}}]
    await anthropic_rig.ask("hi", reply, "more", model="fake/another")
    assert anthropic_rig.last.body["messages"][1]["content"] == [{"type": "text", "text": "Found."}]


async def test_signatures_of_gemini_and_openrouter_go_back_whole(rig):
    extra = {"google": {"thought_signature": "sig"}}
    detail = {"type": "reasoning.text", "index": 0}
    rig.server.script(
        chunks(
            {"reasoning": "a", "reasoning_details": [{**detail, "text": "a"}]},
            {"reasoning": "b", "reasoning_details": [{**detail, "text": "b", "signature": "s"}]},
            {"tool_calls": [{"id": "c", "function": {"name": "read", "arguments": "{}"}, "extra_content": extra}]},
        )
    )
    reply = await rig.ask("hi")
    await rig.ask("hi", reply, *results(reply))
    sent = rig.last.body["messages"][2]
    assert sent["reasoning_details"] == [{**detail, "text": "ab", "signature": "s"}]
    assert sent["tool_calls"][0]["extra_content"] == extra


async def test_openrouter_gets_cache_markers_for_claude_and_its_own_cost_is_used(rig):
    rig.configure(providers={"openrouter": rig.server.provider()})
    usage = {"prompt_tokens": 100, "completion_tokens": 2, "cost": 0.25, "prompt_tokens_details": {"cached_tokens": 60}}
    rig.server.script(Reply(raw={"choices": [{"message": {"content": "whole"}}], "usage": usage}))
    reply = await rig.ask(model="openrouter/anthropic/claude-sonnet-4.6", thinking="low")
    assert (reply.content, reply.usage) == ((Text("whole"),), Usage(40, 2, 60, 0, 0.25))
    assert json.dumps(rig.last.body).count("cache_control") == 2
    assert rig.last.body["reasoning"] == {"effort": "low"}


async def test_a_whole_answer_to_a_stream_request_is_read(anthropic_rig):
    content = [{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "t", "name": "read", "input": {"path": "a"}}]
    anthropic_rig.server.script(Reply(raw={"type": "message", "content": content, "stop_reason": "tool_use"}))
    assert (await anthropic_rig.ask()).content == (Text("Hi"), ToolCall("t", "read", {"path": "a"}))


async def test_events_are_read_in_any_spelling_and_split_at_any_byte(rig):
    stream = (
        '\ufeff: keep-alive\r\n\r\ndata:{"choices":[{"delta":{"content":"한"}}]}\r\n\r\n'
        'data: {"choices":\ndata: [{"delta":{"content":"글\\ud83d"}}]}\n'
        'data: {"choices":[{"delta":{"content":"\\ude00"}}]}\n\ndata: [DONE]'
    ).encode()

    async def byte_by_byte():
        for byte in stream:
            yield bytes([byte])
            await asyncio.sleep(0)

    rig.server.script(Reply(raw=byte_by_byte()))
    assert text_of((await rig.ask()).content) == rig.streamed == "한글😀"


@pytest.mark.parametrize(
    "pieces",
    [
        [
            {"function": {"name": "read", "arguments": '{"n":1}'}},
            {"function": {"name": "read", "arguments": '{"n":2}'}},
        ],
        [{"index": 0, "id": "x", "function": {"name": "read", "arguments": {"n": n}}} for n in (1, 2)],
        [
            {"index": 0, "id": "x", "function": {"name": "read", "arguments": '{"n"'}},
            {"index": 1, "id": "y", "function": {"name": "read", "arguments": '{"n":2}'}},
            {"index": 0, "id": "x", "function": {"name": "read", "arguments": ":1}"}},
        ],
    ],
    ids=["no index or id", "one index and id for all", "interleaved with the name repeated"],
)
async def test_calls_are_told_apart_however_a_server_numbers_them(rig, pieces):
    rig.server.script(chunks(*({"tool_calls": [piece]} for piece in pieces)))
    reply = await rig.ask()
    assert [(call.name, call.arguments) for call in reply.calls] == [("read", {"n": 1}), ("read", {"n": 2})]
    assert (len({call.id for call in reply.calls}), reply.stop) == (2, "tool_use")


async def test_a_stale_signature_costs_one_refusal_and_later_thinking_still_goes_back(anthropic_rig):
    rig = anthropic_rig
    stale = AssistantMessage((Thinking("hmm", "made for an older prompt"), Text("Hello.")), "fake/m")
    rig.server.script(Reply(thinking="a fresh thought", calls=[("read", {})]))
    reply = await rig.ask("hi", stale, "again")
    await rig.ask("hi", stale, "again", reply, *results(reply))
    assert len(rig.server.rejected) == 1
    assert "a fresh thought" in json.dumps(rig.last.body)


async def test_an_image_that_is_refused_is_left_out_and_later_ones_are_still_sent(wired):
    refusal = Reply("Could not process image", status=400)
    wired.server.responder = lambda request: refusal if PNG.data in request.images else None
    first = UserMessage((Text("<<a>>"), PNG))
    reply = await wired.ask(first)
    assert text_of(reply.content) == "ack:a"
    await wired.ask(first, reply, UserMessage((Image("image/png", "Z29vZA=="),)))
    assert (wired.last.images, len(wired.server.requests)) == (["Z29vZA=="], 3)
    assert ["without the images" in notice for notice in wired.notices] == [True]


async def test_a_parameter_that_a_server_refuses_is_learned_once(rig):
    refusal = Reply("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", status=400)
    rig.server.responder = lambda request: refusal if "max_tokens" in request.body else None
    await rig.ask()
    await rig.ask()
    assert ["max_completion_tokens" in request.body for request in rig.server.requests] == [False, True, True]


async def test_a_model_without_tools_still_answers_and_says_so(rig):
    rig.server.responder = lambda request: Reply("m does not support tools", status=400) if request.tools else None
    assert text_of((await rig.ask(tools=[READ])).content) == "ok"
    assert "cannot call tools" in rig.notices[0]


async def test_a_history_cut_or_broken_anywhere_is_repaired(wired):
    odd = "functions.read:0" * 4
    history = [
        UserMessage((Text(" "), Image("image/tiff", "aaaa"))),
        AssistantMessage((Text(""), ToolCall(odd, "bad name!"), ToolCall(odd, "")), "gone/model"),
        UserMessage((Text("in between \ud800"),)),
        ToolResult(odd, "read", (), is_error=True),
        AssistantMessage((Thinking("only thought"), Opaque("unknown", {"a": 1})), "fake/m"),
        ToolResult("orphan", "read", (Text("late"),)),
        AssistantMessage((ToolCall("same", "read", malformed="{"),)),
        ToolResult("same", "read", (Text("1"),)),
        AssistantMessage((ToolCall("same", "read"),)),
        AssistantMessage(()),
        UserMessage(()),
    ]
    for start in range(len(history)):
        for end in range(start + 1, len(history) + 1):
            await wired.ask(*history[start:end])
    assert not wired.server.rejected


async def test_mistral_gets_ids_of_nine_letters_and_digits(rig):
    rig.configure(providers={"mistral": {**rig.server.provider(), "models": [{"id": "m", "cost": {}}]}})
    calls = AssistantMessage((ToolCall("toolu_01ABCDEFGH", "read"),))
    await rig.ask("hi", calls, *results(calls), model="mistral/m")
    sent = rig.last.body["messages"][-1]["tool_call_id"]
    assert len(sent) == 9
    assert sent.isalnum()
