"""A run leaves the history with its jobs and sub-agents, and only for those who may undo it."""

from dataclasses import replace

import pytest

from madang.agent.dreaming import dream_input
from madang.core.identity import Authority, Sender
from madang.core.messages import Text
from madang.testing import eventually
from tests.support.cluster import Cluster
from tests.support.postgres import PostgresServer

ROOM = "agent:main:chat:group:family"
JOB = {"name": "tea", "schedule": {"every": "2h"}, "payload": {"message": "Make tea"}, "delivery": {"mode": "none"}}


def in_room(who):
    return {
        "session": ROOM,
        "authority": Authority("channel", who == "owner", "room:chat:family", Sender("chat", "default", who)),
    }


async def next_request(chat, **fields):
    await chat.say("go on", **fields)
    return chat.house.model.requests[-1].text


async def test_each_undo_takes_one_more_turn_out_and_each_redo_puts_one_back(chat):
    await chat.start()
    for word in ("APPLE", "PEAR", "PLUM", "/undo", "/undo", "/redo"):
        await chat.say(word)
    text = await next_request(chat)
    assert [word for word in ("APPLE", "PEAR", "PLUM") if word in text] == ["APPLE", "PEAR"]


async def test_an_undone_turn_is_not_found_by_search_or_written_to_the_conversations_note(house, chat):
    await chat.start()
    await chat.say("we keep bees")
    secret = await chat.run("the safe opens with marzipan")
    search = {"session": "agent:main:other", "query": "marzipan"}
    assert "safe opens" in await chat.call("sessions_search", **search)
    await chat.say("/undo", session="agent:main:other")
    await chat.say(f"/undo {secret}")
    assert "safe opens" not in await chat.call("sessions_search", **search)
    await chat.say("/new")
    (note,) = (house.workspace / "memory").glob("*.md")
    assert "bees" in note.read_text()
    assert "marzipan" not in note.read_text()


async def test_a_summary_that_holds_the_turn_goes_with_it(house, chat):
    compaction = {"keepRecentTokens": 50, "memoryFlush": {"enabled": False}}
    await chat.start(agents={"defaults": {"compaction": compaction}})
    await chat.say("APPLE " * 300)
    run = await chat.run("PLUM " * 300)
    await chat.say("PEAR " * 300)
    house.model.script("They spoke of a PLUM.")
    await chat.say("/compact")
    assert "They spoke of a PLUM" in await next_request(chat)
    await chat.say(f"/undo {run}")
    text = await next_request(chat)
    assert "PLUM" not in text
    assert "APPLE" in text


async def test_undo_does_not_reach_back_into_the_conversation_before(chat):
    await chat.start()
    await chat.say("hello")
    await chat.say("/new")
    assert await chat.text("/undo") == "There is no turn to undo here."


async def test_retry_undoes_and_asks_again(house, chat):
    await chat.start()
    await chat.shell("echo once >> log # PLUM")
    await chat.say("/retry")
    assert (house.workspace / "log").read_text() == "once\n"
    assert house.model.requests[-1].text.count("[[tool exec") == 1
    await chat.until_sent("What the command `echo once")


@pytest.mark.parametrize("command", ["/undo", "/retry"])
async def test_a_command_that_is_delivered_again_after_a_crash_undoes_no_second_turn(house, chat, command):
    await chat.start()
    await chat.say("APPLE")
    (asked,) = await chat.services.store.runs.inputs(await chat.run("PLUM"))
    message = replace(asked, source_id="again", content=(Text(command),))
    handler = next(it for it in chat.services.extensions.commands if f"/{it.name}" == command)
    await handler.handle(message, "")  # and then the process ends, before its answer is stored
    await chat.services.runtime.receive(message)
    await chat.outcome("again")
    assert "APPLE" in await next_request(chat)


async def test_a_sub_agents_changes_and_its_report_go_with_its_parent(house, chat):
    await chat.start()
    task = chat.marker("write", path="child.txt", content="x") + " <<KID>>"
    run = await chat.run(chat.marker("sessions_spawn", task=task))
    await house.model.wait_for(lambda request: "ack:KID" in request.text)

    async def idle():
        return not await chat.services.store.db.row("SELECT id FROM inbox WHERE state <> 'done'")

    await eventually(idle)
    assert (house.workspace / "child.txt").exists()
    assert f"Undid {run}" in await chat.text("/undo")
    assert not chat.files()
    assert "KID" not in await next_request(chat)


@pytest.fixture(params=["sqlite", "postgresql"])
async def database(request, house, chat):
    if request.param == "sqlite":
        await chat.start()
        yield
        return
    with PostgresServer() as server:
        async with Cluster(house, server.new_database()) as cluster:
            await chat.start()
            await cluster.start_worker()
            yield


async def test_jobs_files_and_turns_go_back_on_either_database(database, house, chat):
    async def jobs():
        return [(job.spec.name, bool(job.state.next_due)) for job in await house.app.jobs.all()]

    await house.say(chat.marker("cron", action="add", job=JOB) + chat.marker("exec", command="touch 100%"))
    await house.say(chat.marker("cron", action="update", jobId="tea", job={"name": "coffee"}))
    await house.say(chat.marker("cron", action="remove", jobId="coffee"))
    for expected in ([("coffee", True)], [("tea", True)], []):
        await house.say("/undo")
        assert await jobs() == expected
    assert not chat.files()
    await house.say("go on")
    assert "coffee" not in house.model.requests[-1].text
    await house.say("/redo")
    assert await jobs() == [("tea", True)]


async def test_a_job_that_the_owner_has_changed_since_is_a_conflict(house, chat):
    await chat.start()
    await house.say(chat.marker("cron", action="add", job=JOB))
    await house.app.jobs.update("tea", {"name": "mine"})
    assert "Nothing was undone" in (await house.say("/undo")).text
    assert len(await house.app.jobs.all()) == 1


async def test_a_memory_sweep_is_undone_like_any_run(house, chat):
    house.write("memory/2026-01-01.md", "- Mina is allergic to figs\n")
    memory = house.write("MEMORY.md", "# Memory\n")
    await chat.start()
    house.model.script('{"facts": [{"text": "Mina is allergic to figs", "sources": ["N1"]}]}')
    await chat.services.runtime.submit(dream_input("main", "sweep"))
    await chat.outcome("sweep")
    assert "figs" in memory.read_text()
    await chat.undoer.undo(None)
    assert memory.read_text() == "# Memory\n"


async def test_a_sent_reply_is_named(chat):
    await chat.start()
    await chat.say("hello")
    assert "What was sent to chat:owner" in await chat.text("/undo")


async def test_a_guest_undoes_only_their_own_turns(house, chat):
    await chat.start()
    await chat.say("GUEST-WORD", "mina", **in_room("mina"))
    owners = await chat.run("OWNER-WORD " + chat.marker("write", path="gift.txt", content="x"), **in_room("owner"))
    for text in (f"/undo {owners}", f"/undo {owners} --dry-run", "/undo ffffffffffffffff"):
        assert "No run of this chat that you may undo" in await chat.text(text, "mina", **in_room("mina"))
    assert "Undid" in await chat.text("/undo", "mina", **in_room("mina"))
    assert "no turn" in await chat.text("/retry", "mina", **in_room("mina"))
    assert (house.workspace / "gift.txt").exists()
    text = await next_request(chat, **in_room("owner"))
    assert "OWNER-WORD" in text
    assert "GUEST-WORD" not in text


async def test_a_guest_cannot_bring_back_what_the_owner_undid(chat):
    await chat.start()
    run = await chat.run("hello", "mina")
    report = await chat.undoer.undo(run)
    assert "No run of this chat" in await chat.text(f"/undo {report.undo_id}", "mina")
    assert "undone nothing" in await chat.text("/redo", "mina")


async def test_a_private_run_is_not_reported_in_a_room(chat):
    await chat.start()
    run = await chat.run(chat.marker("write", path="diagnosis.txt", content="x"))
    assert "No run of this chat" in await chat.text(f"/undo {run} --dry-run", **in_room("owner"))


async def test_nothing_is_undone_while_a_turn_is_under_way(house, chat):
    await chat.start(tools={"exec": {"mode": "ask"}})
    run = await chat.run(chat.marker("write", path="a.txt", content="x"))
    await chat.post(chat.marker("exec", command="touch b", elevated=True))
    await chat.question()
    assert "under way" in await chat.text(f"/undo {run}")
    assert (house.workspace / "a.txt").exists()
