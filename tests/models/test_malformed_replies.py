"""No reply may leave a session unusable: it is a classified error, or a message that can be stored and sent back."""

import copy
import json
import os
import random

import pytest

from madang.core.codec import decode, encode
from madang.core.messages import AssistantMessage, Text, ToolCall, ToolResult, text_of
from madang.core.models import ModelError
from madang.testing.model_replies import AnthropicAnswer, OpenAIAnswer, server_sent
from madang.testing.model_requests import RecordedRequest
from madang.testing.model_responses import ResponsesAnswer
from madang.testing.model_server import Reply

MUTATIONS = int(os.environ.get("MADANG_TEST_MUTATIONS", "250"))
ANSWERS = {
    "openai-completions": OpenAIAnswer,
    "openai-responses": ResponsesAnswer,
    "anthropic-messages": AnthropicAnswer,
}
ODD_VALUES = [
    None,
    "",
    " ",
    "\ud800",
    "\x00",
    "x" * 300,
    -1,
    0,
    10**30,
    1.5,
    float("nan"),
    True,
    [],
    [1],
    {},
    {"a": []},
]


async def carry_on(rig, reply):
    stored = decode(AssistantMessage, encode(reply).encode().decode())
    assert stored == reply
    results = [ToolResult(call.id, call.name, (Text("done"),)) for call in stored.calls]
    assert text_of((await rig.ask("hi", stored, *results, "<<next>>")).content) == "ack:next"


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ("", {}),
        ("null", {}),
        ('```json\n{"a": 1}\n```', {"a": 1}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        ('{"a": "two\nlines"}', {"a": "two\nlines"}),
        ('{"a": "\\ud800"}', {"a": "\ufffd"}),
        ('{"a": ', None),
        ("[1]", None),
        ('{"a": NaN}', None),
        ('{"a": 1e999}', None),
        pytest.param('{"a":' * 400 + "1" + "}" * 400, None, id="deep"),
        pytest.param("[" * 5000, None, id="deeper"),
    ],
)
async def test_arguments_are_an_object_or_marked_malformed(wired, sent, read):
    wired.server.script(Reply(calls=[("read", sent)]))
    reply = await wired.ask()
    (call,) = reply.calls
    assert (call.arguments, call.malformed is None) == (read or {}, read is not None)
    await carry_on(wired, reply)


async def test_a_call_cut_off_before_its_arguments_is_not_run_with_none(wired):
    wired.server.script(Reply(calls=[("exec", "")], stop="length"))
    assert (await wired.ask()).calls[0].malformed


async def test_missing_repeated_and_invalid_ids_are_replaced(wired):
    earlier = [AssistantMessage((ToolCall("old", "read"),)), ToolResult("old", "read", (Text("x"),))]
    wired.server.script(
        Reply(calls=[ToolCall(call_id, "read") for call_id in ("", "a", "a", "old", "b.c:0", "d" * 99)])
    )
    reply = await wired.ask("hi", *earlier)
    assert len({call.id for call in reply.calls} - {"", "old", "b.c:0", "d" * 99}) == 6
    await carry_on(wired, reply)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(),
        Reply(" \n"),
        Reply(thinking="only this"),
        Reply("a\ud800b\x00"),
        Reply(calls=[("", {})], stop="refusal"),
    ],
)
async def test_an_empty_or_unstorable_reply_can_be_carried_on_from(wired, reply):
    wired.server.script(reply)
    await carry_on(wired, await wired.ask())
    assert not wired.server.rejected
    assert wired.streamed.encode()


@pytest.mark.parametrize(
    "raw", ["", "<html>Sign in to the Wi-Fi</html>", b"\xff\xfe", "data: {\n\n", "{}", "data: 5\n\n"]
)
async def test_a_body_that_is_no_reply_is_an_error(wired, raw):
    wired.server.script(Reply(raw=raw))
    with pytest.raises(ModelError) as caught:
        await wired.ask()
    assert caught.value.kind in ("malformed", "network")


async def test_endless_text_is_cut_off(wired):
    async def endless():
        delta = {"type": "text_delta", "text": "again " * 100, "content": "again " * 100}
        while True:
            yield server_sent(
                {"type": "content_block_delta", "index": 0, "delta": delta, "choices": [{"delta": delta}]}
            )

    wired.server.script(Reply(raw=endless()))
    reply = await wired.ask()
    assert (reply.stop, len(text_of(reply.content))) == ("length", 8 * 8192)
    assert reply.usage.output >= 8192
    assert reply.usage.input


async def test_an_endless_line_is_not_held(rig):
    async def endless():
        while True:
            yield b"data: " + b"x" * 2**18

    rig.server.script(Reply(raw=endless()))
    with pytest.raises(ModelError) as caught:
        await rig.ask()
    assert "too large" in caught.value.detail


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("api", ANSWERS)
async def test_no_mutation_of_a_good_reply_breaks_the_session(rig, api):
    rig.api = api
    wired = rig.configure()
    chance = random.Random(1)
    options = {"stream_options": {"include_usage": True}, "reasoning": {"summary": "auto"}}
    request = RecordedRequest(api, {}, {"model": "m", "messages": [], **options})
    good = Reply("Some text.", calls=[("read", {"path": "a"}), ("read", {})], thinking="Hmm.")
    answer = ANSWERS[api](request, good)
    stream = [e.partition(b"data: ")[2] for e in (*answer.content(), *answer.ending()) if b"[DONE]" not in e]
    outcomes = set()
    for _ in range(MUTATIONS):
        raw = [json.loads(event) for event in stream] if chance.random() < 0.6 else answer.whole()
        for _ in range(chance.randint(1, 4)):
            holder, key = chance.choice(list(places(raw)))
            if chance.random() < 0.3:
                del holder[key]
            elif holder is raw and isinstance(raw, list):
                raw.insert(key, copy.deepcopy(chance.choice(raw)))
            else:
                holder[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        wired.server.requests.clear()
        wired.server.script(Reply(raw=raw))
        try:
            reply = await wired.ask()
        except ModelError as error:
            outcomes.add("error")
            assert f"{error} {error.detail}".encode()
        else:
            outcomes.add("reply")
            await carry_on(wired, reply)
    assert outcomes == {"error", "reply"}
