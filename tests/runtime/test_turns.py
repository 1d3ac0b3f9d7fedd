import asyncio

import pytest

from madang.core.events import TextDelta
from madang.testing import Reply, eventually

READ = '[[tool read {"path": "note.txt"}]]'


async def test_a_conversation_keeps_its_history_and_its_prefix(house):
    house.write("SOUL.md", "너는 다정한 비서다.")
    await house.start()
    first, second = await house.say("안녕 <<a>>"), await house.say("또 <<b>>")
    assert (first.text, second.text, second.session) == ("ack:a", "ack:b", "agent:main:main")
    assert "".join(update.text for update in first.updates if isinstance(update, TextDelta)) == "ack:a"
    earlier, later = (request.body for request in house.model.requests)
    assert "너는 다정한 비서다." in house.model.requests[0].system
    assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
    assert later["tools"] == earlier["tools"]


async def test_explain_tells_route_context_steps_and_cost(house):
    row = {"id": "model", "cost": {"input": 1, "output": 2}}
    house.configure(models={"providers": {"fake": {"models": [row]}}})
    house.write("note.txt", "marmalade")
    house.write("SOUL.md", "Be brief.")
    await house.start()
    answer = await house.say(f"{READ} <<a>>")
    facts = (await house.cli("explain", "last", "--json")).json
    assert (facts["runId"], facts["agentId"], facts["matchedBy"]) == (answer.run_id, "main", "default")
    assert [step["kind"] for step in facts["steps"]] == ["model", "tool", "model"]
    assert "SOUL.md" in [section["name"] for section in facts["context"]["sections"]]
    cost = facts["cost"]
    assert cost["costUsd"] == pytest.approx((cost["input"] + 2 * cost["output"]) / 1e6)
    assert cost["input"] > 0
    assert facts["rights"]["owner"]
    assert facts["delivery"]["state"] == "returned"
    assert "tool read" in (await house.cli("explain", answer.run_id[:8])).stdout


async def test_the_same_message_id_is_one_turn(house):
    await house.start()
    answers = [await house.say("<<a>>", id="same") for _ in range(2)]
    assert answers[0].run_id == answers[1].run_id
    assert answers[1].text == "ack:a"
    assert len(house.model.requests) == 1


async def test_sessions_run_in_parallel_up_to_the_limit(house):
    house.configure(agents={"defaults": {"maxConcurrent": 3}})
    services = await house.start()
    house.model.gate.clear()
    ids = [await house.post(f"<<s{n}>>", session=f"s{n}") for n in range(5)]
    await house.model.wait_for(3)
    assert await services.store.inbox.depth() == {"running": 3, "pending": 2, "paused": 0}
    house.model.gate.set()
    answers = [await house.say("again", id=id, session=f"s{n}") for n, id in enumerate(ids)]
    assert [answer.text for answer in answers] == [f"ack:s{n}" for n in range(5)]


async def busy_then(house, mode, first):
    """Answers to three messages, of which the last two arrive while the first is with the model."""
    house.configure(messages={"queue": {"mode": mode}})
    house.write("note.txt", "marmalade")
    await house.start()
    house.model.gate.clear()
    ids = [await house.post(first)]
    await house.model.wait_for(1)
    ids += [await house.post("<<b>>"), await house.post("<<c>>")]
    house.model.gate.set()
    return [await house.say("again", id=id) for id in ids]


async def test_followup_answers_each_message_in_order(house):
    answers = await busy_then(house, "followup", f"{READ} <<a>>")
    assert [answer.text for answer in answers] == ["ack:a", "ack:b", "ack:c"]


async def test_steer_joins_the_running_turn_after_its_tool_call(house):
    answers = await busy_then(house, "steer", f"{READ} <<a>>")
    assert len({answer.run_id for answer in answers}) == 1
    assert len(house.model.requests) == 2
    text = house.model.requests[1].text
    assert text.index("marmalade") < text.index("<<b>>") < text.index("<<c>>")


async def test_steer_without_a_tool_boundary_is_a_followup(house):
    assert [answer.text for answer in await busy_then(house, "steer", "<<a>>")] == ["ack:a", "ack:b", "ack:c"]


async def test_collect_merges_the_waiting_messages_into_one_turn(house):
    a, b, c = await busy_then(house, "collect", "<<a>>")
    assert a.text == "ack:a"
    assert b.run_id == c.run_id != a.run_id
    assert "<<b>>" in house.model.requests[1].asked
    assert "<<c>>" in house.model.requests[1].asked


async def test_interrupt_stops_the_turn_and_loses_no_message(house):
    a, _, c = await busy_then(house, "interrupt", "<<a>>")
    assert (a.status, a.error_kind, c.text) == ("stopped", "interrupted", "ack:c")
    assert [house.model.requests[-1].text.count(tag) for tag in ("<<a>>", "<<b>>", "<<c>>")] == [1, 1, 1]


async def test_a_full_queue_refuses_instead_of_dropping(house):
    house.configure(messages={"queue": {"cap": 1}})
    await house.start()
    house.model.gate.clear()
    await house.post("<<a>>")
    await house.model.wait_for(1)
    await house.post("<<b>>")
    with pytest.raises(Exception, match=r"not accepted.*messages\.queue\.cap"):
        await house.post("<<c>>")


async def test_stop_ends_the_turn_cancels_the_queue_and_leaves_the_session_usable(house):
    await house.start()
    house.model.gate.clear()
    running = await house.post("<<a>>")
    await house.model.wait_for(1)
    waiting = await house.post("<<b>>")
    assert "cancelled 1" in (await house.say("/stop")).text
    assert [(await house.say("again", id=id)).status for id in (running, waiting)] == ["stopped", "stopped"]
    house.model.gate.set()
    assert (await house.say("<<c>>")).text == "ack:c"
    assert (await house.say("/stop")).text == "Nothing is running."


async def test_a_turn_past_its_deadline_fails_with_the_setting_to_change(house):
    house.configure(agents={"defaults": {"timeoutSeconds": 0.3}})
    await house.start()
    house.model.gate.clear()
    answer = await house.say("<<a>>")
    assert (answer.status, answer.error_kind) == ("failed", "timeout")
    assert "timeoutSeconds" in answer.text


@pytest.mark.parametrize(
    "replies",
    [
        [Reply(text=""), Reply(text="")],
        [Reply(calls=[("no_such_tool", {})])],
        [Reply(calls=[("read", {"wrong": 1})])],
        [Reply(raw="<html>not json</html>")],
        [Reply(status=400)],
        [Reply(text="half an emoji \ud83d and a \0 byte")],
    ],
    ids=["empty", "unknown tool", "bad arguments", "not json", "refused", "surrogate"],
)
async def test_no_reply_leaves_the_session_unusable(house, replies):
    house.configure(models={"providers": {"fake": {"maxRetries": 0}}})
    await house.start()
    house.model.script(*replies)
    assert (await house.say("<<a>>")).text
    await house.stop()
    await house.start()
    assert (await house.say("<<b>>")).text == "ack:b"
    assert not house.model.rejected


async def test_a_message_that_the_provider_refuses_is_kept_out_of_later_requests(house):
    await house.start()
    house.model.responder = lambda request: Reply(status=400) if "poison" in request.text else None
    await house.say("<<a>>")
    failed = await house.say("poison")
    assert (failed.status, failed.error_kind) == ("failed", "request")
    assert (await house.say("<<b>>")).text == "ack:b"
    assert "ack:a" in house.model.requests[-1].text
    assert (await house.explain(failed.run_id))["inputs"][0]["text"] == "poison"


async def test_a_fallback_takes_over_and_is_recorded(house):
    house.configure(agents={"defaults": {"model": {"primary": "fake/down", "fallbacks": ["fake/spare"]}}})
    await house.start()
    house.model.responder = lambda request: Reply(status=503) if request.model == "down" else None
    assert (await house.say("<<a>>")).text == "ack:a"
    layers = (await house.explain())["layers"]
    assert layers["model"] == "fake/spare"
    assert "fake/down" in layers["fallback"]


async def test_new_keeps_its_place_in_the_queue_and_needs_no_model(house):
    await house.start()
    house.model.gate.clear()
    ids = [await house.post(text) for text in ("<<a>>", "/new", "<<b>>", "/new <<c>>")]
    house.model.gate.set()
    texts = [(await house.say("again", id=id)).text for id in ids]
    assert texts == ["ack:a", "Started a new conversation.", "ack:b", "ack:c"]
    assert [len(request.messages) for request in house.model.requests] == [1, 1, 1]


async def test_session_settings_are_set_by_commands_and_outlive_a_restart(house):
    await house.start()
    for command in ("/model fake/other", "/think high", "/queue collect"):
        assert (await house.say(command)).status == "ok"
    wrong = await house.say("/think harder")
    assert wrong.status == "failed"
    assert "medium" in wrong.text
    await house.stop()
    await house.start()
    status = (await house.say("/status")).text
    assert all(word in status for word in ("fake/other", "Thinking: high", "collect", "agent:main:main"))
    assert "`/stop`" in (await house.say("/help")).text
    assert not house.model.requests
    await house.say("/etc/hosts is a path, and /unknown is text")
    await house.say("hi", session="elsewhere")
    assert [request.model for request in house.model.requests] == ["other", "model"]


async def test_an_idle_session_is_reset_on_the_next_message(house):
    class Later:
        offset = 0

        def now(self):
            return 1_800_000_000 + self.offset

        async def sleep_until(self, moment):
            await asyncio.Event().wait()

    house.configure(session={"reset": {"mode": "idle", "idleMinutes": 30}})
    await house.start(clock := Later())
    for minutes in (0, 29, 60):
        clock.offset = minutes * 60
        await house.say("hello")
    assert [len(request.messages) for request in house.model.requests] == [1, 3, 1]
    assert (await house.explain())["reset"] == "idle"


async def test_a_config_edit_is_live_and_a_broken_one_changes_nothing(house):
    await house.start()
    house.configure(agents={"defaults": {"model": "fake/second"}})
    await house.say("hi")
    house.home.config_file.write_text("{ agents: ")
    await house.say("hi")
    assert [request.model for request in house.model.requests] == ["second", "second"]
    assert await eventually(lambda: house.services.config.error)
    assert "last good" in (await house.cli("status")).stdout
