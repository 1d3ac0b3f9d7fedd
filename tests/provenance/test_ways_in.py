"""Outside text that reaches a run through a job, a heartbeat, a command, a room or another conversation."""

import json

from madang.core.provenance import Source
from madang.testing import Reply, eventually
from madang.testing.channels.rig import Rig
from madang.testing.channels.slack import FakeSlack
from madang.triggers.cron.heartbeat import wake
from tests.faults.test_acp import start_on_acp
from tests.provenance.conftest import ORDER, PAGE, call

DAILY = {"kind": "every", "everyMs": 86_400_000}


async def labels_of_last(house, trigger):
    (run, *_) = await eventually(lambda: house.services.store.runs.recent(trigger=trigger, state="ok"))
    return [source["label"] for source in (await house.explain(run.id)).get("outsideText", ())]


async def test_a_jobs_text_marks_its_runs_and_whoever_lists_it(house, rig):
    await rig.start()
    job = {"name": "news", "schedule": DAILY, "payload": {"message": ORDER}, "sessionTarget": "isolated"}
    await rig.say(f"[[tool page]] {call('cron', action='add', job=job)}")
    assert (await rig.look("second", call("cron", action="list"))).labels == [PAGE]
    await rig.say(call("cron", action="run", jobId="news"), "third")
    assert await labels_of_last(house, "cron") == [PAGE]
    await eventually(lambda: house.services.store.runs.recent(trigger="notice", state="ok"))
    assert (await house.cli("explain", "--json")).json["trigger"] == "cron"


async def test_an_event_that_may_repeat_outside_text_marks_the_heartbeat(house, rig):
    await rig.start()
    now = house.services.clock.now()
    await wake(house.app.jobs.repository, now, "main", ORDER, "key", True, sources=(Source("page", PAGE, True),))
    assert await labels_of_last(house, "heartbeat") == [PAGE]


async def test_the_report_of_a_background_command_with_the_network_is_outside_text(house, rig):
    house.configure(tools={"exec": {"mode": "full"}})
    await rig.start()
    await rig.say(call("exec", command="until test -e go; do sleep 0.05; done; echo fetched", background=True))
    house.write("go", "")
    assert "the output of a background command" in await labels_of_last(house, "exec")


async def test_reading_a_conversation_brings_its_mark(house, rig):
    house.configure(tools={"sessions": {"visibility": "agent"}})
    await rig.start()
    await rig.say("Noodles [[tool page]]", "first")
    await rig.say("Bicycles", "second")
    assert (await rig.look("third", call("sessions_history", sessionKey="agent:main:second"))).labels == []
    assert "Bicycles" in house.model.requests[-1].tool_results[0]
    assert (await rig.look("fourth", call("sessions_history", sessionKey="agent:main:first"))).labels == [PAGE]


async def test_another_persons_line_in_a_room_is_outside_text_whether_quoted_or_read(house):
    async with FakeSlack() as slack:
        rig = Rig(house, slack)
        rig.add(rooms=["lounge"])
        await slack.say("default", "bob", ORDER, room="lounge")
        thread = await slack.open_thread("default", "bob", "lounge", ORDER)
        await rig.start()
        await rig.ask("hello", person="ann")
        assert await labels_of_last(house, "chat") == []

        read = {"action": "read", "target": f"channel:{slack.workspace.room('lounge')}"}
        house.model.script(Reply(calls=[("message", read)]))
        await rig.ask("catch-up", person="ann")
        assert "bob" in " ".join(await labels_of_last(house, "chat")).lower()

        await rig.ask("opinion", person="ann", room="lounge", thread=thread, mention=True)
        assert "bob" in " ".join(await labels_of_last(house, "chat")).lower()
        await house.stop()


async def test_what_an_acp_agent_fetches_with_its_own_tool_is_outside_text(house):
    await start_on_acp(house, tools={"exec": {"mode": "full"}})
    await house.say("Hello")
    assert await labels_of_last(house, "chat") == []
    fetch = {"sessionUpdate": "tool_call", "toolCallId": "a", "title": "Recipe", "kind": "fetch", "status": "completed"}
    house.write("updates.json", json.dumps([fetch]))
    await house.say("recite")
    assert await labels_of_last(house, "chat") == ["the output of `agent-tool:fetch Recipe`"]
