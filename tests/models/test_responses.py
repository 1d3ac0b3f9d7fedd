import json
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from madang.core.codec import decode, encode
from madang.core.events import ThinkingDelta
from madang.core.messages import AssistantMessage, Image, Text, ToolResult, Usage, UserMessage, text_of
from madang.core.models import ModelError, ToolSpec
from madang.testing.model_server import Reply

READ = ToolSpec("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
CALLING = Reply("볼게요.", calls=[("read", {"path": "a"})], thinking="First.\n\nSecond.", usage=Usage(6, 50, 4, 2))


def as_openai(rig, url=None, **provider):
    env = {"OPENAI_API_KEY": "fake-model-key", "OPENAI_BASE_URL": url or f"{rig.server.url}/v1"}
    return rig.configure(env=env, providers={"openai": {"maxRetries": 0, **provider}}, defaults={"model": "gpt-5.4"})


@pytest.fixture
def gpt(rig):
    return as_openai(rig)


def results(reply, *content):
    return [ToolResult(call.id, call.name, content or (Text("done"),)) for call in reply.calls]


def kinds(rig):
    return [item.get("type", item.get("role")) for item in rig.last.body["input"][1:]]


def wires(rig):
    return [request.wire.removeprefix("openai-") for request in rig.server.requests]


@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-6.2-sol"])
async def test_openai_thinks_beside_tools_and_gets_its_reasoning_back(gpt, model):
    gpt.server.script(CALLING)
    options = {"model": f"openai/{model}", "tools": [READ], "thinking": "high"}
    question = UserMessage((Text("look"), Image("image/png", "b25l")))
    reply = decode(AssistantMessage, encode(await gpt.ask(question, **options)))
    assert (gpt.streamed, reply.stop, reply.calls[0].arguments) == ("볼게요.", "tool_use", {"path": "a"})
    assert "".join(event.text for event in gpt.events if isinstance(event, ThinkingDelta)) == CALLING.thinking
    assert (reply.usage.input, reply.usage.output, reply.usage.cache_read, reply.usage.cache_write) == (6, 50, 4, 2)
    await gpt.ask(question, reply, *results(reply, Text("a shot"), Image("image/png", "dHdv")), **options)
    body = gpt.last.body
    assert kinds(gpt) == ["user", "reasoning", "message", "function_call", "function_call_output"]
    assert (body["store"], body["reasoning"]["effort"], body["input"][3]["phase"]) == (False, "high", "commentary")
    assert gpt.last.images == ["b25l", "dHdv"]
    assert (gpt.server.rejected, gpt.notices) == ([], [])


async def test_the_newest_model_answers_with_thinking_off_and_keeps_its_unsummarised_reasoning(gpt):
    gpt.server.script(CALLING)
    reply = await gpt.ask("hi", model="openai/gpt-6.2-sol", tools=[READ])
    await gpt.ask("hi", reply, *results(reply), model="openai/gpt-6.2-sol", tools=[READ])
    assert "reasoning" in kinds(gpt)
    assert not gpt.server.rejected


async def test_another_model_gets_neither_the_reasoning_nor_its_ids(gpt):
    gpt.server.script(CALLING)
    reply = await gpt.ask("hi", tools=[READ], thinking="low")
    await gpt.ask("hi", reply, *results(reply), model="openai/gpt-5.5", tools=[READ])
    assert kinds(gpt) == ["user", "assistant", "function_call", "function_call_output"]
    assert not gpt.server.rejected


async def test_a_reply_that_ran_out_while_reasoning_does_not_break_the_next(gpt):
    gpt.server.script(Reply(thinking="On and on", stop="length"))
    reply = await gpt.ask("hi", thinking="high")
    await gpt.ask("hi", reply, "well?", thinking="high")
    assert (reply.stop, gpt.server.rejected) == ("length", [])


async def test_reasoning_that_can_no_longer_be_decrypted_is_left_out(gpt):
    gpt.server.script(CALLING)
    reply = await gpt.ask("hi", tools=[READ], thinking="low")
    thinking, *rest = reply.content
    stale = json.dumps({**json.loads(thinking.signature), "encrypted_content": "of another organisation"})
    reply = replace(reply, content=(replace(thinking, signature=stale), *rest))
    for _ in range(2):
        await gpt.ask("hi", reply, *results(reply), tools=[READ], thinking="low")
    assert len(gpt.server.rejected) == 1
    assert gpt.last.body["reasoning"]["effort"] == "low"


async def test_an_unverified_organisation_loses_only_the_summaries(gpt):
    said = "Your organization must be verified to generate reasoning summaries."  # continuedev/continue #12031
    gpt.server.script(Reply(status=400, raw={"error": {"message": said, "param": "reasoning.summary"}}))
    await gpt.ask(thinking="high")
    assert gpt.last.body["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize("stop", ["refusal", "content_filter"])
async def test_a_refusal_is_shown_as_one(gpt, stop):
    gpt.server.script(Reply("I can't.", stop=stop))
    reply = await gpt.ask()
    assert (text_of(reply.content), reply.stop) == ("I can't.", "refusal")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("server_error", "overloaded"),
        ("rate_limit_exceeded", "rate_limit"),
        ("invalid_prompt", "request"),
        ("context_length_exceeded", "overflow"),
    ],
)
@pytest.mark.parametrize("event", ["response.failed", "error"])
async def test_a_response_that_fails_says_why(rig, code, kind, event):
    error = {"code": code, "message": "Their reason."}
    fields = error if event == "error" else {"response": {"status": "failed", "error": error}}
    rig.configure(provider={"api": "openai-responses"}).server.script(Reply(raw=[{"type": event, **fields}]))
    with pytest.raises(ModelError, match="Their reason") as caught:
        await rig.ask()
    assert caught.value.kind == kind


async def test_a_stream_that_stops_early_is_no_reply(gpt):
    gpt.server.script(Reply(raw=[{"type": "response.output_text.delta", "output_index": 0, "delta": "half"}]))
    with pytest.raises(ModelError, match="broke before"):
        await gpt.ask()


async def test_an_answer_that_is_not_streamed_is_read(gpt):
    message = {"type": "message", "content": [{"type": "output_text", "text": "whole"}]}
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": '{"path": "a"}'}
    gpt.server.script(Reply(raw={"status": "completed", "output": [message, call]}))
    reply = await gpt.ask(tools=[READ])
    assert (text_of(reply.content), reply.calls[0].arguments) == ("whole", {"path": "a"})


@pytest.mark.parametrize(
    ("model", "chosen", "sent"),
    [("gpt-6.2-sol", "minimal", "low"), ("gpt-5.4", "max", "xhigh"), ("gpt-5", "ultra", "high")],
)
async def test_a_level_that_the_model_lacks_becomes_the_nearest_and_is_told_each_turn(gpt, model, chosen, sent):
    options = {"model": f"openai/{model}", "tools": [READ], "thinking": chosen}
    gpt.server.script(CALLING)
    reply = await gpt.ask("hi", **options)
    await gpt.ask("hi", reply, *results(reply), **options)
    await gpt.ask("again", **options)
    assert (gpt.last.body["reasoning"]["effort"], len(gpt.server.rejected)) == (sent, 1)
    assert gpt.notices == [f"openai/{model} has no thinking level {chosen}, so it thinks at {sent}."] * 2


async def test_a_model_that_cannot_think_says_so(gpt):
    await gpt.ask(model="openai/gpt-4.1", thinking="high")
    assert "refused this thinking level" in gpt.notices[0]


async def test_a_level_that_the_config_rules_out_is_told_once(rig):
    as_openai(rig, models=[{"id": "gpt-5.4", "reasoning": False}])
    for _ in range(2):
        await rig.ask(thinking="high")
    assert ["reasoning: false" in notice for notice in rig.notices] == [True]


@pytest.fixture
async def gateway(rig):
    """In front of the fake. It passes on the paths in `rig.routes`, and answers the others with `rig.unknown`."""
    rig.routes = {"/v1/chat/completions": "/v1/chat/completions"}
    rig.unknown = 404
    rig.seen = []

    async def forward(request):
        rig.seen.append(request)
        if request.path not in rig.routes:
            return web.Response(status=rig.unknown, text="<html>Nothing here</html>")
        async with rig.http().post(rig.server.url + rig.routes[request.path], data=await request.read()) as answer:
            return web.Response(status=answer.status, body=await answer.read())

    app = web.Application()
    app.router.add_post("/{path:.*}", forward)
    async with TestServer(app, host="127.0.0.1") as server:
        rig.url = f"http://127.0.0.1:{server.port}"
        yield as_openai(rig, f"{rig.url}/v1")


@pytest.mark.parametrize("status", [404, 405, 400, 403, 500, 501, 200])
async def test_an_address_with_only_chat_completions_keeps_working(gateway, status):
    gateway.unknown = status
    for _ in range(2):
        assert text_of((await gateway.ask(tools=[READ])).content) == "ok"
    assert [request.path for request in gateway.seen] == ["/v1/responses", *["/v1/chat/completions"] * 2]


@pytest.mark.parametrize("answered_before", [False, True])
async def test_thinking_that_chat_completions_drops_is_told(gateway, answered_before):
    if answered_before:
        await gateway.ask()
    for _ in range(2):
        await gateway.ask(tools=[READ], thinking="high")
    assert gateway.last.body["reasoning_effort"] == "none"
    assert ["without thinking" in notice for notice in gateway.notices] == [True, True]


async def test_another_makers_model_at_a_moved_address_stays_on_chat_completions(gpt):
    await gpt.ask(model="openai/qwen3")
    assert wires(gpt) == ["completions"]


async def test_a_passing_fault_does_not_keep_a_gateway_on_chat_completions(gpt):
    gpt.server.script(Reply(status=503))
    await gpt.ask()
    await gpt.ask(tools=[READ], thinking="high")
    assert (gpt.last.wire, gpt.last.body["reasoning"]["effort"]) == ("openai-responses", "high")


async def test_the_real_fault_is_shown_when_chat_completions_only_points_back(gpt):
    gpt.server.script(Reply("Try later", status=503))
    with pytest.raises(ModelError, match="Try later"):
        await gpt.ask(tools=[READ], thinking="high")


async def test_azure_gets_its_path_and_its_key_header(gateway):
    gateway.routes = {"/openai/v1/responses": "/v1/responses"}
    await gateway.configure(provider={"api": "azure-openai-responses", "baseUrl": gateway.url}).ask()
    assert [request.headers["api-key"] for request in gateway.seen] == ["fake-model-key"]
