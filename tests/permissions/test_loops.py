import itertools
import json

import pytest

from madang.testing.model_server import Reply


@pytest.mark.parametrize(("paths", "requests"), [(["a"], 6), (["a", "b"], 10)])
async def test_a_model_that_repeats_its_calls_is_stopped(callers, house, paths, requests):
    await callers.open()
    house.model.responder = lambda r: Reply(calls=[("read", {"path": paths[min(r.calls_made, 8) % len(paths)]})])
    outcome = await callers.say("go")
    assert (outcome.status, outcome.error_kind) == ("failed", "loop")
    assert "kept repeating the same `read` call" in outcome.text
    assert len(house.model.requests) == requests
    house.model.responder = None
    assert (await callers.say("<<again>>")).text == "ack:again"


async def test_sixteen_copies_of_a_call_in_one_reply_do_not_all_run(callers, house):
    await callers.open(tools={"exec": {"mode": "full"}})
    house.model.script(Reply(calls=[("exec", {"command": "echo x >> made"})] * 16))
    assert (await callers.say("go")).error_kind == "loop"
    assert (house.workspace / "made").read_text() == "x\n" * 4


async def test_a_changing_result_is_progress_for_a_while(callers, house):
    await callers.open(tools={"exec": {"mode": "full"}})
    house.model.responder = lambda _: Reply(calls=[("exec", {"command": "echo x >> made; wc -l made"})])
    assert (await callers.say("go")).error_kind == "loop"
    assert (house.workspace / "made").read_text() == "x\n" * 12


async def test_an_endless_turn_is_stopped(callers, house):
    await callers.open(tools={"loopDetection": {"maxSteps": 5}})
    numbers = itertools.count()
    house.model.responder = lambda _: Reply(calls=[("read", {"path": str(next(numbers))})])
    assert "tools.loopDetection.maxSteps" in (await callers.say("go")).text
    assert len(house.model.requests) == 5


async def test_runaway_text_is_discarded_but_a_long_table_is_not(callers, house):
    await callers.open()
    table = json.dumps([{"row": number, "state": "ok", "note": None} for number in range(1000)], indent=2)
    house.model.script(Reply("다시 확인하겠습니다. " * 12_000), Reply(table))
    outcome = await callers.say("go")
    assert outcome.error_kind == "loop"
    assert len(outcome.text) < 300
    assert (await callers.say("the table")).text == table
    assert "확인하겠습니다" not in house.model.requests[-1].text
