"""Our tools inside the vendors' programs, and Claude Code's own tools under our policy."""

import asyncio
import json

import pytest

from madang.core.events import ToolStarted, Waiting
from madang.testing import Reply
from madang.testing.backends import use_backend
from tests.support.extra_tools import add_tools


def call(name, **arguments):
    return f"[[tool {name} {json.dumps(arguments)}]]"


async def test_its_own_tools_and_ours_are_judged_and_wait_for_approval(house, backend, until, monkeypatch):
    house.configure(tools={"exec": {"mode": "ask"}})
    monkeypatch.setattr("madang.backends.exchange._HOLD_SECONDS", 600)  # so that it is the same process that goes on
    folder, settings = house.workspace, {}
    if backend == "acp":
        (folder := house.folder / "project").mkdir()
        settings = {"cwd": str(folder)}
    use_backend(house, backend, tools=["Bash", "Read", "Write"], **settings)
    secrets, note = house.write(".env", "NAME=DOTENV-VALUE\n"), house.write("note.md", "NOTE-TEXT")
    (folder / "private.txt").write_text("PRIVATE-TEXT")
    await house.start()

    for tool, decision in (("Bash", "once"), ("Bash", "deny"), ("mcp__gw__exec", "once")):
        made = folder / f"{tool}-{decision}"
        text = f"{call(tool, command=f'touch {made.name}')} <<{decision}>>"
        message, waiting = await until(Waiting, text, attended=True)
        assert f"touch {made.name}" in waiting.reason
        assert not made.exists()
        assert folder == house.workspace or str(folder) in waiting.reason
        await house.say(f"/approve {waiting.token} {decision}")
        assert (await house.say(text, id=message)).text == f"ack:{decision}"
        assert made.exists() == (decision == "once")
    assert ("refused" if backend == "acp" else "The owner denied") in house.model.requests[-1].tool_results[1]

    await house.say(call("Write", file_path=str(folder / "a.txt"), content="TEXT"))
    assert (folder / "a.txt").read_text() == "TEXT"

    # Claude Code would never ask about these by itself.
    calls = [
        call("Read", file_path=str(secrets)),
        call("Bash", command="cat private.txt"),
        call("Read", file_path=str(note)),
    ]
    assert (await house.say(f"{' '.join(calls)} <<a>>")).text == "ack:a"

    request = house.model.requests[-1]
    assert "DOTENV-VALUE" not in request.text
    assert "PRIVATE-TEXT" not in request.text
    assert "NOTE-TEXT" in request.tool_results[-1]


async def test_a_denied_tool_is_offered_in_neither_form_and_does_not_run(house):
    use_backend(house, "claude-cli", tools=["Bash"])
    house.configure(tools={"deny": ["exec"], "exec": {"security": "full", "ask": "off"}})
    house.model.script(Reply(calls=[(name, {"command": "touch made"}) for name in ("Bash", "mcp__gw__exec")]))
    await house.start()

    assert (await house.say("<<b>>")).text == "ack:b"

    assert not {"Bash", "mcp__gw__exec"} & set(house.model.requests[-1].tools)
    assert not (house.workspace / "made").exists()


async def test_an_approval_outlives_the_gateway_and_the_cli(house, until):
    use_backend(house, "claude-cli", tools=["Bash"])
    await house.spawn()
    text = f"{call('Bash', command='echo once >> runs')} <<a>>"
    message, waiting = await until(Waiting, text, attended=True)

    await house.kill()
    await house.spawn()
    await house.say(f"/approve {waiting.token} once")

    assert (await house.say(text, id=message)).text == "ack:a"
    assert (house.workspace / "runs").read_text() == "once\n"


@pytest.mark.parametrize("limit", ["processes", "turns"])
async def test_a_turn_that_waits_for_approval_gives_up_its_place(house, cli, until, limit, monkeypatch):
    house.configure(tools={"exec": {"mode": "ask"}})
    if limit == "processes":
        monkeypatch.setattr("madang.backends.exchange._HOLD_SECONDS", 600)
        house.configure(backends={"maxProcesses": 1})
    else:
        monkeypatch.setattr("madang.backends.exchange._HOLD_SECONDS", 0.1)
        house.configure(agents={"defaults": {"maxConcurrent": 1}})
    await house.start()
    text = f"{call('mcp__gw__exec', command='touch made')} <<a>>"
    message, waiting = await until(Waiting, text, attended=True)

    assert (await house.say("<<other>>", session="other")).text == "ack:other"
    await house.say(f"/approve {waiting.token} once")

    assert (await house.say(text, id=message)).text == "ack:a"
    assert (house.workspace / "made").exists()


async def test_a_message_sent_during_a_tool_call_steers_the_same_turn(house, any_backend, until):
    house.configure(tools={"exec": {"security": "full", "ask": "off"}})
    house.model.script(
        Reply("Looking.", calls=[("mcp__gw__exec", {"command": "until [ -e go ]; do sleep 0.05; done"})])
    )
    house.model.responder = lambda request: "steered" if "CHANGE-OF-PLAN" in request.text else "unaware"
    await house.start()

    first, _ = await until(ToolStarted, "start")
    second = await house.post("CHANGE-OF-PLAN")
    house.write("go", "")
    answers = [await house.say("-", id=message) for message in (first, second)]

    assert [answer.text for answer in answers] == ["steered"] * 2
    assert answers[0].run_id == answers[1].run_id
    assert house.model.requests[-1].text.count("CHANGE-OF-PLAN") == 1


async def test_a_message_that_just_misses_the_clis_own_tool_is_still_answered_in_that_turn(house, until):
    use_backend(house, "claude-cli", tools=["Bash"])
    house.configure(tools={"exec": {"security": "full", "ask": "off"}})
    house.model.script(Reply(calls=[("Bash", {"command": "until [ -e go ]; do sleep 0.05; done"})]))
    house.model.responder = lambda request: "steered" if "CHANGE-OF-PLAN" in request.text else "unaware"
    await house.start()

    first, _ = await until(ToolStarted, "start")
    await house.post("CHANGE-OF-PLAN")
    house.write("go", "")

    assert (await house.say("-", id=first)).text.endswith("steered")


async def test_a_tool_that_appears_in_mid_turn_can_be_called(house, cli):
    from madang.core.messages import Text
    from madang.core.models import ToolSpec
    from madang.core.tools import Tool

    async def rare(*_):
        return (Text("RARE-RESULT"),)

    async def source(_):
        return [Tool(ToolSpec("water_plants", "Water the plants.", {"type": "object"}), rare)]

    def only_after_a_first_call(turn, tools):
        return [tool for tool in tools if tool.name != "water_plants" or len(turn.transcript.of_run) > 3]

    extensions = (await house.start()).extensions
    add_tools(house.services, source)
    extensions.tool_filters.append(only_after_a_first_call)

    answer = await house.say(f"{call('mcp__gw__read', path='none')} {call('mcp__gw__water_plants')} <<a>>")

    assert "water_plants" not in str(house.model.requests[0].tools)
    assert answer.text == "ack:a"
    assert "RARE-RESULT" in house.model.requests[-1].tool_results[-1]


async def test_parallel_calls_are_all_recorded_for_the_next_backend(house):
    use_backend(house, "claude-cli", tools=["Read"])
    a, b, _ = (house.write(f"{name}.md", f"TEXT-{name}") for name in "abc")
    reads = [("Read", {"file_path": str(a)}), ("Read", {"file_path": str(b)}), ("mcp__gw__read", {"path": "c.md"})]
    house.model.script(Reply("Reading.", calls=reads), "Done.")
    await house.start()

    assert (await house.say("read")).text == "Done."
    await house.say("and now", model="fake/model")

    request = house.model.requests[-1]
    assert [name for name, _ in request.calls] == ["read"] * 3
    assert all(f"TEXT-{name}" in "".join(request.tool_results) for name in "abc")
    assert not house.model.rejected


async def test_a_spending_cap_stops_the_cli_between_its_model_calls(house, cli):
    from madang.core.messages import Usage

    house.live_at_midday()
    house.configure(budget={"dailyTokens": 100_000})
    house.write("note.md", "text")
    house.model.responder = lambda _: Reply(calls=[("mcp__gw__read", {"path": "note.md"})], usage=Usage(100_000, 1))
    await house.start()

    answer = await house.say("go")

    assert answer.status == "failed"
    assert "dailyTokens" in answer.text
    assert len(house.model.requests) == 1


@pytest.fixture
async def bridge(house):

    await house.start()
    return house.app.programs.bridge


async def test_the_tool_endpoint_serves_the_official_mcp_client_only_while_its_token_lasts(house, bridge, monkeypatch):
    import httpx2
    from mcp import ClientSession
    from mcp.client.streamable_http import streamable_http_client

    from madang.core.messages import Text, ToolResult
    from madang.core.models import ToolSpec

    monkeypatch.setattr("madang.backends.bridge._KEEPALIVE_SECONDS", 0.02)
    progressed = asyncio.Event()

    async def slow_echo(call):
        await progressed.wait()
        return ToolResult(call.id, call.name, (Text(call.arguments["text"]),))

    async def on_progress(*_):
        progressed.set()

    with bridge.grant([ToolSpec("echo", "Echo.", {"type": "object"})], slow_echo) as grant:
        headers = {"Authorization": f"Bearer {grant.token}"}
        async with (
            httpx2.AsyncClient(headers=headers) as http,
            streamable_http_client(grant.url, http_client=http) as streams,
            ClientSession(*streams[:2]) as session,
        ):
            await session.initialize()
            assert [tool.name for tool in (await session.list_tools()).tools] == ["echo"]
            result = await session.call_tool("echo", {"text": "메아리"}, progress_callback=on_progress)
            assert result.content[0].text == "메아리"
        assert (await house.http.post(grant.url, data="[", headers=headers)).status == 400
        assert (await house.http.post(grant.url, json={})).status == 401  # the gateway's own token
        assert (await house.http.get(f"{house.url}/api/status", headers=headers)).status == 401
    assert (await house.http.post(grant.url, json={}, headers=headers)).status == 401


async def test_a_warm_processs_token_runs_nothing_between_turns(house, monkeypatch):
    use_backend(house, "claude-cli")
    monkeypatch.setattr("secrets.token_urlsafe", lambda _: "known-test-token")
    await house.start()
    await house.say("hi")

    params = {"name": "write", "arguments": {"path": "made", "content": "x"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    response = await house.http.post(
        f"{house.url}/backends/mcp", json=body, headers={"Authorization": "Bearer known-test-token"}
    )

    assert (await response.json())["result"]["isError"]
    assert not (house.workspace / "made").exists()
