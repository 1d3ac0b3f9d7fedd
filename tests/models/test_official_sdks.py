"""Both official SDKs must read our fake server, and their own request types must accept what we send."""

import collections.abc
import types
import typing

import anthropic
import openai
import pytest
import typing_extensions as extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from madang.core.messages import AssistantMessage, Image, Text, ToolCall, ToolResult, Usage, UserMessage
from madang.core.models import ThinkingLevel, ToolSpec
from madang.testing.model_server import Reply

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
FULL = Reply("안녕, 세상", calls=[("read", {"path": "a"}), ("read", {})], thinking="Hmm, so.", usage=Usage(10, 5, 3))
HI = [{"role": "user", "content": "hi"}]


def fits(value, kind):
    """Whether plain data is of an SDK's TypedDict, with no key missing and none unknown."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin in (typing.Literal, extensions.Literal):
        return value in arguments
    if origin is dict:
        return isinstance(value, dict)
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    if extensions.is_typeddict(kind):
        fields = extensions.get_type_hints(kind, include_extras=True)
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        known = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return known and all(fits(item, fields[name]) for name, item in value.items())
    return kind in (str, int, float, bool, object, type(None)) and isinstance(value, kind)


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-opus-5"])
async def test_our_requests_are_of_the_sdks_own_types(wired, model):
    kind = MessageCreateParamsStreaming if wired.api == "anthropic-messages" else CompletionCreateParamsStreaming
    image = Image("image/png", "aGk=")
    wired.server.script(Reply(thinking="Hmm.", text="Hello."))
    history = [
        UserMessage((Text("hi"), image)),
        await wired.ask(model=f"fake/{model}"),
        "go",
        AssistantMessage((ToolCall("a", "read", {"path": "x"}), ToolCall("b", "read"))),
        ToolResult("a", "read", (Text("x"), image)),
        ToolResult("b", "read", (Text("no"),), is_error=True),
    ]
    for level in typing.get_args(ThinkingLevel):
        await wired.ask(*history, model=f"fake/{model}", tools=[ToolSpec("read", "Read.", SCHEMA)], thinking=level)
        assert fits(wired.last.body, kind), level
    assert not wired.server.rejected
    wired.last.body["messages"][-1]["content"][0]["misspelt"] = 1
    assert not fits(wired.last.body, kind)


async def test_our_responses_requests_are_of_the_sdks_own_type(rig):
    rig.configure(provider={"api": "openai-responses"}).server.script(FULL, "Plain.")
    image = Image("image/png", "aGk=")
    history = [UserMessage((Text("hi"), image)), await rig.ask(thinking="low")]
    history += [ToolResult(call.id, "read", (Text("x"), image)) for call in history[-1].calls]
    history += [await rig.ask(*history), "go", AssistantMessage((Text("Another's."), ToolCall("a", "read")))]
    for level in typing.get_args(ThinkingLevel):
        await rig.ask(*history, tools=[ToolSpec("read", "Read.", SCHEMA)], thinking=level)
        assert fits(rig.last.body, ResponseCreateParamsStreaming), level
    assert not rig.server.rejected
    rig.last.body["input"][2]["misspelt"] = 1
    assert not fits(rig.last.body, ResponseCreateParamsStreaming)


@pytest.fixture
async def claude(rig):
    options = {"api_key": "k", "max_retries": 0, "_strict_response_validation": True}
    async with anthropic.AsyncAnthropic(base_url=rig.server.url, **options) as client:
        yield client.messages


@pytest.fixture
async def gpt(rig):
    options = {"api_key": "k", "max_retries": 0, "_strict_response_validation": True}
    async with openai.AsyncOpenAI(base_url=f"{rig.server.url}/v1", **options) as client:
        yield client


async def test_the_anthropic_sdk_reads_the_fake_and_the_fake_takes_its_history(rig, claude):
    rig.server.script(FULL, FULL)
    async with claude.stream(model="m", max_tokens=99, messages=HI) as stream:
        streamed = await stream.get_final_message()
    for message in (streamed, await claude.create(model="m", max_tokens=99, messages=HI)):
        thinking, text, *calls = message.content
        assert (thinking.thinking, text.text, [c.input for c in calls]) == (
            FULL.thinking,
            FULL.text,
            [{"path": "a"}, {}],
        )
        assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == ("tool_use", 10, 5)
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "done"} for call in calls]
    history = [*HI, {"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    await claude.create(model="m", max_tokens=99, messages=history)
    assert rig.last.tool_results == ["done", "done"]


async def test_the_openai_sdk_reads_the_fake_and_the_fake_takes_its_history(rig, gpt):
    rig.server.script(FULL, FULL)
    async with gpt.chat.completions.stream(model="m", messages=HI, stream_options={"include_usage": True}) as stream:
        streamed = await stream.get_final_completion()
    for completion in (streamed, await gpt.chat.completions.create(model="m", messages=HI)):
        message = completion.choices[0].message
        assert (message.content, [c.function.arguments for c in message.tool_calls]) == (
            FULL.text,
            ['{"path": "a"}', "{}"],
        )
        assert (completion.choices[0].finish_reason, completion.usage.prompt_tokens) == ("tool_calls", 13)
    results = [{"role": "tool", "tool_call_id": call.id, "content": "done"} for call in message.tool_calls]
    await gpt.chat.completions.create(model="m", messages=[*HI, message, *results])
    assert rig.last.tool_results == ["done", "done"]
    assert [model.id async for model in gpt.models.list()] == ["fake-model"]


async def test_the_openai_sdk_reads_the_fakes_responses_and_the_fake_takes_them_back(rig, gpt):
    rig.server.script(FULL, FULL)
    options = {"model": "m", "store": False, "reasoning": {"summary": "auto"}}
    async with gpt.responses.stream(input=HI, **options) as stream:
        streamed = await stream.get_final_response()
    for response in (streamed, await gpt.responses.create(input=HI, **options)):
        reasoning, _, *calls = response.output
        assert (reasoning.summary[0].text, response.output_text) == (FULL.thinking, FULL.text)
        assert [call.arguments for call in calls] == ['{"path": "a"}', "{}"]
        assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (13, 3)
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "done"} for call in calls]
    await gpt.responses.create(input=[*HI, *response.output, *results], **options)
    assert rig.last.tool_results == ["done", "done"]


async def test_the_fake_refuses_what_the_responses_api_refuses(rig, gpt):
    rig.server.script(Reply(thinking="Hmm.", calls=[("read", {})]))
    reasoning, call = (item.to_dict() for item in (await gpt.responses.create(model="m", input=HI)).output)
    output = {"type": "function_call_output", "call_id": call["call_id"], "output": "x"}
    faults = {
        "without its required following item": [reasoning, *HI],
        "without its required 'reasoning' item": [call, output],
        "Items are not persisted": [{**reasoning, "encrypted_content": None}, call, output],
        "could not be verified": [{**reasoning, "encrypted_content": "stale"}, call, output],
        "No tool output found": [reasoning, call],
        "No tool call found": [output],
    }
    for fault, items in faults.items():
        with pytest.raises(openai.BadRequestError, match=fault):
            await gpt.responses.create(model="m", input=[*HI, *items], store=False)


@pytest.mark.parametrize(
    ("model", "effort", "fault"),
    [
        ("gpt-5.4", "high", "/v1/responses"),
        ("gpt-6.2-sol", openai.omit, "/v1/responses"),
        ("gpt-6.2-sol", "none", "low"),
    ],
)
async def test_the_fake_refuses_tools_with_reasoning_on_chat_completions(gpt, model, effort, fault):
    tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
    with pytest.raises(openai.BadRequestError, match=fault):
        await gpt.chat.completions.create(model=model, messages=HI, tools=tools, reasoning_effort=effort)


def use(call_id):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "read", "input": {}}]}


def result(call_id):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "x"}]}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([*HI, use("a"), *HI], "without `tool_result`"),
        ([result("a")], "unexpected `tool_use_id`"),
        ([*HI, use("a"), result("a"), use("a"), result("a")], "must be unique"),
        ([*HI, use("a.b"), result("a.b")], "an id that matches"),
        ([{"role": "user", "content": " "}], "non-whitespace"),
        (
            [{"role": "user", "content": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}] * 5}],
            "Found 5",
        ),
    ],
)
async def test_the_fake_refuses_what_anthropic_refuses(claude, messages, fault):
    with pytest.raises(anthropic.BadRequestError, match=fault):
        await claude.create(model="m", max_tokens=9, messages=messages)


def calling(call_id):
    call = {"id": call_id, "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return {"role": "assistant", "tool_calls": [call]}


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([*HI, calling("a"), *HI], "must be followed by tool messages"),
        ([{"role": "tool", "tool_call_id": "a", "content": "x"}], "must answer a preceding"),
        ([*HI, calling("a" * 41)], "40 characters"),
        ([*HI, {"role": "assistant", "content": None}], "must hold something"),
    ],
)
async def test_the_fake_refuses_what_openai_refuses(gpt, messages, fault):
    with pytest.raises(openai.BadRequestError, match=fault):
        await gpt.chat.completions.create(model="m", messages=messages)


async def test_markers_in_a_message_script_the_fake_step_by_step(wired):
    history = ['[[tool read {"a": {"b": "[[tool inner {}]]"}}]] [[tool list]] <<old>> <<new>>']
    while (reply := await wired.ask(*history)).calls:
        history += [reply, ToolResult(reply.calls[0].id, "read", (Text("x"),))]
    assert wired.last.calls == [("read", {"a": {"b": "[[tool inner {}]]"}}), ("list", {})]
    assert reply.content == (Text("ack:new"),)
