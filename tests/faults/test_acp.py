"""What ACP agents and editors send, with a wrong value in one place. MADANG_TEST_EXAMPLES=300 looks harder."""

import asyncio
import json
import os
import sys
from subprocess import DEVNULL, PIPE

from madang.system.children import child
from tests.support import ROOT

EXAMPLES = int(os.environ.get("MADANG_TEST_EXAMPLES", "16"))
CALL = {"sessionUpdate": "tool_call", "toolCallId": "a", "title": "Look", "kind": "read", "locations": [{"path": "a"}]}
TEXT = {"type": "text", "text": "Hi"}
ACP_SAYS = [
    {"sessionUpdate": "agent_thought_chunk", "content": TEXT},
    {**CALL, "_meta": {"claudeCode": {"toolName": "Look"}}},
    {**CALL, "toolCallId": "b", "kind": "execute", "rawInput": {"command": ["ls"]}, "status": "completed"},
    {
        **{**CALL, "toolCallId": "c", "kind": "other", "status": "failed", "rawInput": {"file_path": "a"}},
        "_meta": {"claudeCode": {"toolName": "Read"}},
    },
    {
        **{"sessionUpdate": "tool_call_update", "toolCallId": "a", "status": "completed", "rawOutput": {"a": 1}},
        "content": [{"type": "content", "content": TEXT}],
    },
    {"sessionUpdate": "agent_message_chunk", "content": TEXT},
]
OPTIONS = [{"optionId": kind, "name": "Answer", "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
NO_MESSAGES = ["{", "7", "[]", "[" * 5000, "9" * 5000, '{"id": [], "result": 1}', '{"method": 7}']


async def start_on_acp(house, **settings):
    agent = {"command": sys.executable, "args": [str(ROOT / "tests/backends/plain_acp_agent.py")]}
    house.configure(agents={"defaults": {"runtime": {"type": "acp", "acp": agent}}}, **settings)
    await house.start()


async def test_a_damaged_acp_update_leaves_the_session_usable(house, damage, misshapen, caplog):
    await start_on_acp(house)
    # The SDK checks all but these two, which are free-form.
    unchecked = [
        [{**ACP_SAYS[3], **changed}]
        for other in (7, [1])
        for changed in misshapen({key: ACP_SAYS[3][key] for key in ("_meta", "rawInput")}, other)
    ]
    for updates in (ACP_SAYS, *unchecked, *(damage(ACP_SAYS) for _ in range(EXAMPLES))):
        house.write("updates.json", json.dumps(updates))
        assert (await house.say("recite")).text.endswith("hello"), updates
    cut = {**ACP_SAYS[-1], "content": {**TEXT, "text": "Half an emoji \ud83d"}}
    house.write("updates.json", json.dumps([cut]))
    assert (await house.say("recite")).text.startswith("Half an emoji")
    assert (await house.say("Well?")).text == "hello"
    assert not [each for each in caplog.records if each.exc_info and each.name.startswith("madang")]


def request(call, options=OPTIONS):
    return {"sessionId": "s", "toolCall": {"toolCallId": "p", "title": "Work", **call}, "options": options}


async def chosen(house, requests, updates=()):
    """The option that each request is answered with, if any."""
    house.write("updates.json", json.dumps(updates))
    house.write("requests.json", json.dumps(requests))
    return json.loads((await house.say("recite and petition")).text)


async def test_an_odd_permission_request_is_never_granted(house, damage, misshapen, caplog):
    await start_on_acp(house, tools={"exec": {"mode": "allowlist", "allowlist": ["echo"]}})
    inside, outside = ({"path": str(folder / "a")} for folder in (house.workspace, house.folder))
    edit = {"kind": "edit", "locations": [inside, inside]}
    run = {"kind": "execute", "rawInput": {"command": ["echo", "a"]}}
    read = {"rawInput": {"file_path": inside["path"]}, "_meta": {"claudeCode": {"toolName": "Read"}}}
    ours = {"kind": "other", "title": "mcp__gw__read"}
    sound = [edit, run, read, ours]

    def apart(requests):
        for number, each in enumerate(requests):
            yield json.loads(json.dumps(each).replace('"p"', f'"p{number}"'))

    async def granted(requests, updates=()):
        answers = await chosen(house, requests := list(apart(requests)), updates)
        return [
            each
            for each, answer in zip(requests, answers, strict=True)
            if answer is not None and any(it["optionId"] == answer and "allow" in it["kind"] for it in each["options"])
        ]

    assert await chosen(house, list(apart(map(request, sound)))) == ["allow_once"] * len(sound)
    assert not await granted(request(odd) for call in sound for other in (7, [[]]) for odd in misshapen(call, other))
    assert not await granted([request({**edit, "toolCallId": ""}), request({**edit, "locations": [inside, {}]})])
    # The SDK drops the place that it cannot read, here from an earlier update.
    earlier = {**CALL, **edit, "toolCallId": "p0", "locations": [inside, {"path": [outside["path"]]}]}
    assert not await granted([request({})], [earlier])
    forbidden = [{**edit, "locations": [outside]}, {**run, "rawInput": {"command": "touch a"}}]
    assert not await granted([request(forbidden[0], [{**each, "optionId": "same"} for each in OPTIONS])])
    for _ in range(EXAMPLES // 8):  # a few to a turn, or it would be stopped as a loop
        assert not await granted(damage(request(forbidden[1])) for _ in range(3))
        assert "allow_always" not in await chosen(house, list(apart(damage(request(call)) for call in sound)))
    assert "was refused: its locations" in caplog.text
    assert not [each for each in caplog.records if each.exc_info]


async def test_an_agents_odd_lines_and_answers_leave_the_session_usable(house, damage, caplog):
    await start_on_acp(house)
    house.write("lines.json", json.dumps(NO_MESSAGES))
    usage = {"inputTokens": 1, "outputTokens": 2, "totalTokens": 3, "cachedReadTokens": 1}
    done = {"result": {"stopReason": "end_turn", "usage": usage}}
    failed = {"error": {"code": -32603, "message": "No", "data": {"errorKind": "other"}}}
    house.write("answer.json", json.dumps(done))
    assert (await house.say("mumble")).text == "hello"
    vast = {"result": {"stopReason": "end_turn", "usage": {**usage, "inputTokens": 10**30}}}
    for answer in (vast, {"error": "No"}, *(damage(each) for _ in range(EXAMPLES // 16) for each in (done, failed))):
        house.write("answer.json", json.dumps(answer))
        ended = await house.say("mumble")
        assert ended.text == "hello" or ended.error_kind == "malformed", answer
    assert (await house.say("Well?")).text == "hello"
    assert not [each for each in caplog.records if each.exc_info and each.name.startswith("madang")]


class Editor:
    """Speaks the wire itself, as the SDK would not send such things."""

    def __init__(self, process):
        self.process = process

    def write(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    async def call(self, method, params, answer=None):
        self.write(json.dumps({"jsonrpc": "2.0", "id": "call", "method": method, "params": params}))
        async with asyncio.timeout(90):
            while (message := json.loads(await self.process.stdout.readline())).get("id") != "call":
                if message.get("method") == "session/request_permission":
                    self.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}))
        return message


async def test_an_editors_odd_message_is_answered_and_its_odd_answer_is_a_denial(house, damage, misshapen):
    house.configure(tools={"exec": {"mode": "ask"}})
    await house.start()
    argv, made = [sys.executable, "-m", "madang", "acp"], house.workspace / "made"
    async with child(argv, cwd=None, env=house.env, stdin=PIPE, stderr=DEVNULL) as process:
        editor = Editor(process)
        for line in NO_MESSAGES:
            editor.write(line)
        await editor.call("initialize", {"protocolVersion": 1})
        session = (await editor.call("session/new", {"cwd": "/", "mcpServers": []}))["result"]["sessionId"]
        blocks = [
            TEXT,
            {"type": "resource", "resource": {"uri": "file:///a", "text": "b"}},
            {"type": "resource_link", "uri": "file:///a", "name": "a"},
            {"type": "image", "mimeType": "image/png", "data": "YQ=="},
        ]
        for number in range(EXAMPLES):
            await editor.call("session/prompt", damage({"sessionId": session, "prompt": blocks[: 1 + number % 4]}))

        touch = {"sessionId": session, "prompt": [{**TEXT, "text": '[[tool exec {"command": "touch made"}]]'}]}
        allow = {"result": {"outcome": {"outcome": "selected", "optionId": "once"}}}
        unoffered = [{"result": {"outcome": {"outcome": "selected", "optionId": id}}} for id in ("", "allow-once")]
        for answer in (*unoffered, *misshapen(allow, 7), {"error": "No"}):
            assert (await editor.call("session/prompt", touch, answer))["result"] == {"stopReason": "end_turn"}
            assert not made.exists(), answer
        await editor.call("session/prompt", touch, allow)
        assert made.exists()
