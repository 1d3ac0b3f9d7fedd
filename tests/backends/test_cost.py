import asyncio
import json
import sys
from pathlib import Path

import pytest

from madang.backends.claude_stream import turn_cost
from madang.core.events import TextDelta
from madang.testing.model_server import Reply

LONG = " ".join(f"{first}{second}{third}" for first in "bcdfghjklm" for second in "aeiou" for third in "nprstvwxyz" * 2)


def result(tokens, tokens_so_far):
    totals = {"total_cost_usd": tokens_so_far / 100, "modelUsage": {"sonnet": {"inputTokens": tokens_so_far}}}
    return {"usage": {"input_tokens": tokens}, **totals}


@pytest.mark.parametrize("saved", [200, 100, 0])
def test_a_turn_costs_the_same_whatever_the_process_before_it_had_saved(saved):
    memo = {}
    results = (result(100, 100), result(100, 200), result(1000, saved + 1000), result(100, saved + 1100))
    assert [turn_cost(each, memo) for each in results] == pytest.approx([1, 1, 10, 1])


async def usage(house):
    await house.stop()
    return (await house.cli("usage", "--json")).json["total"]


async def test_what_was_streamed_before_a_stop_is_charged(house, any_backend):
    house.model.responder = lambda request: Reply(LONG, hold=asyncio.Event()) if request.tools else "title"
    await house.start()
    shown = ""
    async for event in house.link.send("go"):
        if isinstance(event.update, TextDelta) and len(shown := shown + event.update.text) > len(LONG) - 200:
            shown = ""
            await house.say("/stop")
    assert (await usage(house))["output"] == pytest.approx(1000, rel=0.2)


async def test_an_acp_agent_that_reports_no_usage_is_charged_an_estimate(house):
    agent = {"command": sys.executable, "args": [str(Path(__file__).with_name("plain_acp_agent.py"))]}
    house.configure(agents={"defaults": {"runtime": {"type": "acp", "acp": agent}}})
    await house.start()
    await house.say(LONG)
    assert (await usage(house))["input"] > 1000


async def test_an_acp_agent_that_never_asks_is_stopped_at_the_cap(house):
    agent = {"command": sys.executable, "args": [str(Path(__file__).with_name("plain_acp_agent.py"))]}
    house.configure(agents={"defaults": {"runtime": {"type": "acp", "acp": agent}}}, budget={"dailyTokens": 40_000})
    house.live_at_midday()
    call = {"sessionUpdate": "tool_call", "kind": "read", "title": "Read", "status": "completed", "rawOutput": LONG}
    calls = [{**call, "toolCallId": f"t{n}", "locations": [{"path": f"{n}.md"}]} for n in range(40)]
    house.write("updates.json", json.dumps(calls))
    await house.start()
    assert "The spending cap budget." in (await house.say("recite")).text
    assert (await usage(house))["tokens"] <= 40_000


@pytest.mark.parametrize(
    ("script", "output"),
    [
        (f"print({LONG!r})", 1000),
        (f"print({LONG!r}); exit(1)", 1000),
        ("""print('{"error": "gave up", "usage": {"input_tokens": 5, "output_tokens": 700}}')""", 700),
        ("print('Not logged in'); exit(1)", 0),
    ],
    ids=["no counts", "dies after its text", "fails with counts", "refused"],
)
async def test_a_cli_is_charged_for_what_it_wrote(house, script, output):
    descriptor = {"command": sys.executable, "args": ["-c", script]}
    house.configure(agents={"defaults": {"model": "mine/default", "cliBackends": {"mine": descriptor}}})
    await house.start()
    await house.say("go")
    assert (await usage(house))["output"] == pytest.approx(output, rel=0.1)
