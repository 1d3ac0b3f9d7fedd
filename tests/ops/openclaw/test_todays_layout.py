import json
import sqlite3
import sys
from contextlib import closing

import pytest
import zstandard

from madang.config.editing.editor import set_key
from madang.config.loading.loader import load_config
from madang.core.identity import SessionKey
from madang.extras import how_to_install
from madang.testing.channels.telegram import FakeTelegram
from madang.testing.household import eventually

MAIN_DB = "agents/main/agent/openclaw-agent.sqlite"


@pytest.fixture
async def telegram(openclaw):
    async with FakeTelegram() as service:
        openclaw.as_recorded(service)
        yield service
        await openclaw.house.stop()


def names(items, kind):
    return {item["name"] for item in items if item["kind"] == kind}


async def reply_to(house, telegram, person, tag, room=None):
    await telegram.say("default", person, f"<<{tag}>>", room=room)
    return await house.model.wait_for(lambda request: f"<<{tag}>>" in request.asked)


async def test_a_conversation_continues_with_its_history_persona_and_jobs(house, openclaw, telegram):
    before = openclaw.fingerprint()
    done = await house.cli("import", "openclaw", "--json")
    services = await house.start()

    request = await reply_to(house, telegram, "owner", "again")
    assert "너는 보리" in request.system
    assert "blue pot" in request.system
    assert "두부" in str(request.body)
    assert "sesame oil" in str(request.body)
    assert "<<old>>" not in str(request.body)
    assert "<<old>>" in str(await services.store.sessions.entries(SessionKey("main", "main")))
    assert "Dinner is at seven" in str((await reply_to(house, telegram, "owner", "when", "family")).body)
    assert "두부" not in str((await reply_to(house, telegram, "guest", "paired")).body)

    await house.say("<<which>>", agent="work", session="openai-user:desk")
    assert "Ledger" in house.model.requests[-1].system
    assert "number 4471" in str(house.model.requests[-1].body)
    await house.say("<<plans>>", session="openai-user:travel")
    compacted = str(house.model.requests[-1].body)
    assert "Tongyeong in May" in compacted
    assert "Two nights" in compacted
    assert "<<trip>>" not in compacted

    jobs = house.app.jobs
    scheduled = {job.spec.name for job in await jobs.all() if job.state.next_due}
    assert scheduled == {"morning", "books", "passport", "vitamins"}
    await jobs.run("morning")
    await jobs.run("vitamins")  # the agent made this one in a chat

    async def delivered():
        return {"ack:morning", "ack:vitamins"} <= {
            each.text for each in await telegram.shown("default", person="owner")
        }

    await eventually(delivered)
    config = services.config.current
    assert "boiler" in (house.workspace / "HEARTBEAT.md").read_text()
    assert (house.home.path / "skills/plants/SKILL.md").is_file()
    assert config.env["GROQ_API_KEY"] == "fake-saved-key"
    assert "fake-saved-key" not in done.stdout
    assert config.entry("main").tools.exec.allowlist[0].pattern == "/usr/bin/uptime"
    assert names(done.json["skipped"], "hook") == {str(openclaw.root / "hooks/greeter")}
    assert (done.code, house.model.rejected, openclaw.fingerprint()) == (0, [], before)


async def test_a_dry_run_writes_nothing_and_reports_what_the_import_then_does(house, openclaw, telegram):
    before = openclaw.fingerprint(house.folder)
    planned = await openclaw.move(dry_run=True)
    assert openclaw.fingerprint(house.folder) == before

    done = await openclaw.move()
    assert (planned.imported, planned.skipped) == (done.imported, done.skipped)
    assert len(done.imported) > 10
    assert (await openclaw.move(dry_run=True)).imported == []


async def test_a_second_import_brings_only_what_changed_there(house, openclaw, telegram):
    await openclaw.move()
    services = await house.start()
    await house.say("said here", session="openai-user:travel")
    await house.app.jobs.remove("books")
    house.write("SOUL.md", "edited here", "main")
    house.write("AGENTS.md", "edited in both", "main")
    set_key(house.home, "agents.defaults.userTimezone", "Europe/Paris", house.env)
    assert (await openclaw.move()).imported == []

    openclaw.write("workspace/AGENTS.md", "theirs")
    openclaw.write("workspace/MEMORY.md", "a newer memory")
    with closing(sqlite3.connect(openclaw.root / MAIN_DB)) as running:  # these stay in its write-ahead log
        for (session,) in running.execute("SELECT current_session_id FROM session_nodes").fetchall():
            event = {"type": "message", "id": "late", "message": {"role": "user", "content": "said there later"}}
            running.execute("INSERT INTO transcript_events VALUES (?, 99, ?, NULL)", (session, json.dumps(event)))
        running.commit()
        again = await openclaw.move()

    assert names(again.skipped, "file") == {"workspace/AGENTS.md"}
    assert names(again.skipped, "session") == {"agent:main:openai-user:travel"}
    await house.say("<<next>>")
    request = house.model.requests[-1]
    assert str(request.body).count("두부") == 1
    assert "said there later" in str(request.body)
    assert all(text in request.system for text in ("edited here", "edited in both", "a newer memory"))
    assert services.config.current.agents.defaults.user_timezone == "Europe/Paris"
    assert "books" not in {job.spec.name for job in await house.app.jobs.all()}

    forced = await openclaw.move(overwrite=True)
    assert (house.workspace / "AGENTS.md").read_text() == "theirs"
    assert "backups" in forced.notes[0]
    assert "보리" in (house.workspace / "SOUL.md").read_text()
    assert names(forced.imported, "job") == {"books"}
    travel = SessionKey("main", "openai-user:travel")
    assert "said there later" in str(await services.store.sessions.window(travel))
    assert "said here" in str(await services.store.sessions.entries(travel))


async def test_archived_and_cold_transcripts_are_read(house, openclaw):
    def said(text):
        return {"type": "message", "id": text, "parentId": None, "message": {"role": "user", "content": text}}

    def packed(record):
        return zstandard.compress(json.dumps(record).encode() + b"\n")

    openclaw.configure()
    key = "agent:main:main"
    openclaw.insert(MAIN_DB, "session_nodes", {"session_key": key, "current_session_id": "b", "entry_json": {}})
    ended = {"session_id": "a", "session_key": key, "reason": "reset", "encoding": "zstd", "created_at": 1}
    openclaw.insert(MAIN_DB, "session_transcript_archives", ended | {"archive_blob": packed(said("ended"))})
    cold = packed({"kind": "event", "row": {"seq": 1, "event_json": json.dumps(said("cold"))}})
    openclaw.insert(MAIN_DB, "session_transcript_cold_archives", {"session_id": "b", "archive_blob": cold})

    await openclaw.move()

    sessions = (await house.start()).store.sessions
    assert [item.entry.content[0].text for item in await sessions.entries(SessionKey.parse(key))] == ["ended", "cold"]
    assert [item.entry.content[0].text for item in await sessions.window(SessionKey.parse(key))] == ["cold"]


async def test_without_zstandard_that_session_waits_for_the_next_import(openclaw, telegram, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "zstandard", None)
        first = await openclaw.move()

    assert first.failed
    assert how_to_install("openclaw") in str(first.skipped)
    assert "agent:work:openai-user:desk" in names((await openclaw.move()).imported, "session")


async def test_each_stricter_default_names_a_setting_that_loads(house, openclaw, telegram):
    stricter = (await openclaw.move()).stricter
    warnings = len(load_config(house.home, house.env).warnings)
    for item in stricter:
        set_key(house.home, item["key"], item["value"], house.env)

    assert {"tools.exec.mode", "session.dmScope"} <= {item["key"] for item in stricter}
    assert (await openclaw.move()).stricter == []
    assert len(load_config(house.home, house.env).warnings) == warnings
    await house.start()
    await telegram.say("default", "guest", '[[tool exec {"command": "echo ran-$((6*7))"}]] <<shell>>')
    request = await house.model.wait_for(lambda each: "ran-42" in str(each.body))
    assert "두부" in str(request.body)
    assert "blue pot" in request.system


async def test_the_last_chat_is_known_before_anyone_has_written(house, openclaw, telegram):
    await openclaw.move()
    await house.start()
    destinations = house.app.destinations
    last = await destinations.last(SessionKey("main", "main"))
    assert (last.destination.channel, last.destination.to) == ("telegram", telegram.person("owner"))
    assert last.audience == "owner"
