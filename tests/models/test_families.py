"""Each family of models against a server that gives its provider's refusals."""

import base64
import itertools
import random
from contextlib import AsyncExitStack

import pytest

from madang.core.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from madang.core.models import ToolSpec
from madang.models.profiles import PROFILES, profile_of
from madang.models.schemas import repaired
from madang.testing import Reply
from madang.testing.model_families import FAMILIES
from tests.models.families import MODELS, picture

READ = ToolSpec("read", "Read a file", {"type": "object", "properties": {"path": {"type": "string"}}})
# As MCP servers write them.
UNTIDY = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "anyOf": [{"$ref": "#/$defs/Tags"}, {"properties": {"kind": {"const": 1}}}],
    "$defs": {"Tags": {"properties": {"tags": {"type": ["array", "null"]}, "size": {"exclusiveMinimum": 0}}}},
}
TOOLS = [READ, ToolSpec("tag", "Tag a file", repaired(UNTIDY))]
CALL = ToolCall("toolu_01A09q90qw90lq917835lq9", "read", {"path": "a.md"})
# What another model left: a plain reply, a call whose turn failed after its result, and a call in mid-turn.
FOREIGN = (
    "hi",
    AssistantMessage((Text("Hello."),), "other/model"),
    "read it",
    AssistantMessage((CALL,), "other/model"),
    ToolResult(CALL.id, "read", (Text("plum"),)),
    "and again",
    AssistantMessage((ToolCall("call_2", "read"),), "other/model"),
    ToolResult("call_2", "read", (Text("pear"),)),
)


async def serve(stack, models):
    servers = {model: await stack.enter_async_context(model.server()) for model in models}
    return servers, {model.provider: model.settings(server) for model, server in servers.items()}


def test_every_profile_and_strict_mode_has_a_model_here():
    assert {profile_of(model.id).family for model in MODELS} == {profile.family for profile in PROFILES}
    assert {model.family for model in MODELS} >= set(FAMILIES)


async def test_any_model_takes_over_from_any_other_in_mid_turn(rig):
    chance = random.Random(19)
    images = [picture(kind=kind) for kind in ("PNG", "JPEG", "GIF", "WEBP")]

    def content(text):
        return (Text(text), *chance.sample(images, chance.choice((0, 0, 1, 2))))

    async def step(model, history, calls):
        server = servers[model]
        asked = [("read", {"path": f"{number}.md"}) for number in range(calls)]
        text = chance.choice(("", "Looking.")) if calls else "Done."
        server.script(Reply(text, asked, thinking=chance.choice(("", "Let me see."))))
        reply = await rig.ask(*history, model=str(model), tools=TOOLS, thinking=chance.choice(("off", "low", "high")))
        assert server.rejected == [], (str(model), history)
        assert len(server.requests[-1].tool_results) == sum(isinstance(message, ToolResult) for message in history)
        assert server.requests[-1].tools == ["read", "tag"]
        assert len(reply.calls) == calls
        history += [reply, *(ToolResult(call.id, call.name, content("plum")) for call in reply.calls)]
        if not calls or chance.random() < 0.4:
            history.append(UserMessage(content("One more thing.")))
        server.requests.clear()

    async with AsyncExitStack() as stack:
        servers, providers = await serve(stack, MODELS)
        rig.configure(providers=providers)
        for first, second in itertools.product(MODELS, repeat=2):
            history = [UserMessage(content("Read my notes."))]
            await step(first, history, chance.randint(1, 2))
            await step(second, history, chance.randint(0, 2))
            await step(first, history, 0)


async def test_tools_an_image_steering_and_compaction_pass_on_every_family(house):
    image = picture()
    (house.workspace / "plum.png").write_bytes(base64.b64decode(image.data))
    house.write("note.md", "three o'clock")
    async with AsyncExitStack() as stack:
        servers, providers = await serve(stack, MODELS)
        house.configure(
            models={"providers": providers},
            messages={"queue": {"mode": "steer"}},
            agents={"defaults": {"thinkingDefault": "low", "compaction": {"keepRecentTokens": 1}}},
        )
        await house.start()
        for model, server in servers.items():
            await converse(house, model, server, image)


async def converse(house, model, server, image):
    async def say(text, **fields):
        return (await house.say(text, session=model.provider, **fields)).text

    await say(f"/model {model}")
    server.script(Reply("Hello.", thinking="A greeting."))
    assert await say("hi") == "Hello.", server.rejected

    server.script(
        Reply(calls=[("read", {"path": "note.md"})], thinking="The note first."),
        Reply(calls=[("read", {"path": "plum.png"})]),
        "A plum, at three.",
    )
    server.gate.clear()
    asked = await house.post("When is it?", session=model.provider)
    await server.wait_for(2)
    await house.post("And see the picture.", session=model.provider)
    server.gate.set()
    assert await say("again", id=asked) == "A plum, at three.", server.rejected
    steered = server.requests[2].text
    assert steered.index("three o'clock") < steered.index("And see the picture."), model
    assert server.requests[3].images == [image.data] * model.sees, model

    server.responder = lambda _: "They spoke of a plum."
    await say("/compact")
    server.script(Reply(calls=[("read", {"path": "note.md"})]), "Still at three.")
    assert await say("And now?") == "Still at three.", server.rejected
    assert "They spoke of a plum." in server.requests[-1].text, model
    assert server.rejected == [], model


@pytest.mark.parametrize(
    ("family", "model", "refusals"),
    [
        ("deepseek", "house-model", ["must be passed back"]),
        ("kimi", "house-model", ["reasoning_content is missing"]),
        ("gemini", "house-model", ["missing a thought_signature"]),
        ("mistral", "house-model", ["after role 'tool'", "length of 9"]),
        ("groq", "deepseek-v4-flash", ["is unsupported"]),
    ],
)
async def test_an_unknown_provider_teaches_its_rule_by_one_refusal(rig, family, model, refusals):
    rig.server.family = family
    await rig.ask(*FOREIGN, model=f"fake/{model}", tools=[READ], thinking="low")
    await rig.ask(*FOREIGN, model=f"fake/{model}", tools=[READ], thinking="low")
    assert len(rig.server.rejected) == len(refusals)
    for words, refusal in zip(refusals, rig.server.rejected, strict=True):
        assert words in refusal
    assert rig.last.tool_results == ["plum", "pear"]
    assert rig.notices == []


async def test_deepseek_gets_its_own_reasoning_back_on_a_plain_reply(rig):
    rig.server.script(Reply("Hello.", thinking="A greeting."))
    reply = await rig.ask("hi", model="fake/deepseek-v4-pro")
    await rig.ask("hi", reply, "more", model="fake/deepseek-v4-pro")
    assert rig.last.body["messages"][2]["reasoning_content"] == "A greeting."


@pytest.mark.parametrize("model", [model for model in MODELS if "gemini" in model.id], ids=str)
async def test_gemini_keeps_its_own_signature_and_only_other_calls_get_the_placeholder(rig, model):
    rig.server.family = model.family
    rig.configure(providers={model.provider: model.settings(rig.server)})
    rig.server.script(Reply(calls=[("read", {})]))
    reply = await rig.ask(*FOREIGN, model=str(model))
    await rig.ask(*FOREIGN, reply, ToolResult(reply.calls[0].id, "read", (Text("fig"),)), model=str(model))
    steps = [message for message in rig.last.body["messages"] if "tool_calls" in message]
    assert ["skip_thought_signature_validator" in str(step) for step in steps] == [True, True, False]
    assert rig.server.rejected == []


async def test_kimi_sees_every_call_under_an_id_of_its_own_form(rig):
    await rig.ask(*FOREIGN, model="fake/moonshotai/Kimi-K2.6")
    sent = rig.last.body["messages"]
    wanted = ["functions.read:0", "functions.read:1"]
    assert [call["id"] for message in sent for call in message.get("tool_calls", ())] == wanted
    assert [message["tool_call_id"] for message in sent if message["role"] == "tool"] == wanted


@pytest.mark.parametrize(
    ("family", "schema", "words"),
    [
        ("openai", {"properties": {"tags": {"anyOf": [{"type": "array"}]}}}, "array schema missing items"),
        ("openai", {"anyOf": [{"type": "object"}]}, "at the top level"),
        ("gemini", {"properties": {"tags": {"type": "array"}}}, "items: missing field"),
        ("gemini", {"properties": {"kind": {"const": "a"}}}, 'Unknown name "const"'),
    ],
)
async def test_a_strict_mode_refuses_a_schema_outside_its_subset(rig, family, schema, words):
    rig.server.family = family
    tool = {"type": "function", "function": {"name": "tag", "parameters": {"type": "object", **schema}}}
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "tools": [tool]}
    async with rig.http().post(f"{rig.server.url}/v1/chat/completions", json=body) as response:
        assert response.status == 400
        assert words in (await response.json())["error"]["message"]
