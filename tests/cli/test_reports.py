"""What `explain`, `context`, `agent` and `agents list` print is true of the run or the persona."""

import asyncio

import pytest

from madang.core.identity import SessionKey
from madang.flows import STEP
from madang.testing import eventually
from madang.testing.model_server import Reply
from tests.support.crew import crew

__all__ = ["crew"]

WITHOUT_USAGE = [{"choices": [{"index": 0, "delta": {"content": "Hello there."}, "finish_reason": "stop"}]}]


@pytest.mark.parametrize("reported", [True, False])
async def test_only_a_servers_own_counts_calibrate(house, reported):
    house.configure(models={"providers": {"fake": {"models": [{"id": "model", "contextWindow": 8000}]}}})
    house.model.responder = lambda _: Reply("Hello there.", raw=None if reported else WITHOUT_USAGE)
    await house.start()
    assert (await house.say("hi")).text == "Hello there."
    cost = (await house.explain())["cost"]
    assert cost.get("estimated") == (None if reported else cost["total"])
    assert ("are estimated, not reported" in (await house.cli("explain")).stdout) != reported
    assert ("calibrated" in (await house.say("/context")).text) == reported


async def test_runs_without_a_model_show_no_context_price_or_choice(house):
    house.configure(tools={"exec": {"mode": "full"}})
    house.write("flows/demo.yaml", "steps:\n  - {id: a, run: echo hi}\n")
    services = await house.start()
    await house.say("/flow demo")

    async def ended():
        runs = {run.trigger: run.id for run in await services.store.runs.recent(limit=9) if run.outcome}
        return runs if "flow" in runs else None

    runs = await eventually(ended)
    flow = await house.explain(runs["flow"])
    step = (await house.cli("explain", runs[STEP])).stdout
    assert flow["context"] == {}
    assert "Context" not in step
    assert "Cost      This run called no model\n" in step
    assert "Delivery  returned: given to its flow\n" in step


async def test_each_handoff_is_announced_once_however_often_its_run_is_woken(house, crew):
    crew.pair()
    services = await house.start()
    main = SessionKey("main", "main")
    asking = asyncio.create_task(house.cli("agent", "-m", crew.call("sessions_send", agentId="pm", message="a HOLD")))
    await crew.asked("a HOLD")
    for _ in range(3):
        await services.runtime.nudge(main)
        await asyncio.sleep(0.05)
    crew.release.set()
    assert (await asking).stderr.count("Waiting for pm.") == 1


async def test_a_room_is_not_said_to_be_running(house):
    assert "  Room       main, set to run chat\n" in (await house.cli("agents", "list")).stdout


async def test_a_harness_is_listed_with_its_file_name(house):
    house.write("운영규칙.md", "Be kind.")
    house.write("SOUL.md", "Be brief.")
    house.configure(agents={"entries": {"main": {"harness": "운영규칙.md"}}})
    await house.start()
    await house.say("hi")
    assert "harness (운영규칙.md): " in (await house.cli("explain")).stdout
    detail = (await house.cli("context", "detail")).stdout
    assert "harness (운영규칙.md)" in detail
    assert "SOUL.md (" not in detail
