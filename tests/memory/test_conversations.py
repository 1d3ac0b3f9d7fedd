"""The index of past conversations is filled in steps, and a search is either whole or refused."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from madang.core.errors import StorageError
from madang.core.identity import SessionKey
from madang.core.messages import Text, UserMessage
from madang.memory import conversation_index, conversations
from madang.memory.search import index_of
from madang.store import pages
from madang.store.imported import Imported, place
from madang.testing import eventually

ROOM, DAY = "room:slack:C1", 86400


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    for name, value in {"_MOST_SESSIONS": 2, "_MOST_RUNS": 2, "_MOST_REWRITES": 2, "_OVERLAP": 0}.items():
        monkeypatch.setattr(pages, name, value)
    monkeypatch.setattr(conversation_index, "_CLEARED_AT_ONCE", 2)
    monkeypatch.setattr(conversations, "_PATIENCE_SECONDS", 600)


@pytest.fixture
def bring(house, clock):
    """Imports each text as a session of that name, each a month older than the one before."""

    async def bring(audience="owner", version="1", **texts):
        for age, (name, text) in enumerate(texts.items(), 1):
            at = clock.now() - 30 * age * DAY
            said = [[(UserMessage((Text(text),)), at)]]
            session = Imported(SessionKey("main", name), version, said, 0, audience, {}, None, at)
            await house.services.store.db.transact(partial(place, session=session))

    return bring


def on_disk(reader, sql):
    with closing(sqlite3.connect(index_of(reader(), "sessions").path)) as db:
        return db.execute(sql).fetchall()


async def test_no_step_loses_a_session_a_run_or_a_deletion(house, clock, bring, speak, use, reader):
    async def found():
        told = await use("sessions_search", {"query": "okapi"}, session="asking")
        counted = "SELECT shelf, COUNT(*), SUM(units), SUM(chars) FROM documents GROUP BY shelf"
        assert on_disk(reader, counted) == on_disk(reader, "SELECT shelf, documents, units, chars FROM progress")
        return {word for word in told.split() if word.startswith("no.")}

    await house.start(clock)
    await bring(**{f"s{n}": f"okapi no.{n}" for n in range(5)})
    await bring(ROOM, theirs="okapi no.99")
    assert await found() == {f"no.{n}" for n in range(5)}

    await bring(version="2", **{f"s{n}": f"okapi no.{n + 10}" for n in range(5)})
    for n in range(15, 20):
        await speak(f"okapi no.{n}", session=f"s{n}")
    assert await found() == {f"no.{n}" for n in range(10, 20)}

    house.configure(agents={"defaults": {"userTimezone": "Asia/Seoul"}})  # every date may differ
    assert await found() == {f"no.{n}" for n in range(10, 20)}
    assert on_disk(reader, "SELECT zone LIKE 'Asia/Seoul %' FROM progress") == [(True,)]


async def test_a_month_that_is_named_finds_only_this_audiences_conversation(house, clock, bring, use):
    await house.start(clock)
    await bring(february="We had noodles.", january="We had dumplings.")
    await bring(ROOM, theirs="We had pizza.")
    assert "pizza" in await use("sessions_search", {"query": "in February"}, audience=ROOM)
    told = await use("sessions_search", {"query": "in February"})
    assert "noodles" in told
    assert "dumplings" not in told
    assert "pizza" not in told


async def test_a_search_that_would_wait_long_says_so_and_the_index_is_finished_behind_it(
    house, clock, bring, use, reader, monkeypatch
):
    async def slow(self, wanted):
        await gate.wait()
        return await read(self, wanted)

    gate, read = asyncio.Event(), pages.Pages.read
    await house.start(clock)
    await bring(**{f"s{n}": f"okapi no.{n}" for n in range(5)})
    await use("sessions_search", {"query": "okapi"}, audience=ROOM)  # so that the file is there to be watched
    monkeypatch.setattr(pages.Pages, "read", slow)
    with monkeypatch.context() as patch:
        patch.setattr(conversations, "_PATIENCE_SECONDS", 0.05)
        try:
            assert "Nothing was searched" in await use("sessions_search", {"query": "tapir"})
        finally:
            gate.set()

    await eventually(lambda: len(on_disk(reader, "SELECT id FROM documents WHERE shelf = 'owner'")) == 6)
    told = await use("sessions_search", {"query": "okapi tapir"}, session="later")
    assert all(f"no.{n}" in told for n in range(5))
    assert "tapir" in told


async def test_a_page_that_cannot_be_read_is_not_passed_over(house, clock, bring, reader, monkeypatch):
    async def broken(self, wanted):
        raise StorageError("The disk failed.")

    await house.start(clock)
    past = house.app.conversations
    await bring(one="the okapi sleeps")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="The disk failed"):
        patch.setattr(pages.Pages, "read", broken)
        await past.search(reader(), "okapi", "none")
    assert "okapi sleeps" in (await past.search(reader(), "okapi", "none"))[0].text


async def test_searches_that_wait_for_the_index_leave_threads_for_other_turns(
    house, clock, bring, use, reader, monkeypatch
):
    async def slow(self, wanted):
        reached.set()
        await gate.wait()
        return await read(self, wanted)

    reached, gate, read = asyncio.Event(), asyncio.Event(), pages.Pages.read
    house.write("MEMORY.md", "- The tapir is awake\n")
    await house.start(clock)
    past = house.app.conversations
    await bring(one="the okapi sleeps")
    await past.search(reader(audience=ROOM), "okapi", "none")
    monkeypatch.setattr(pages.Pages, "read", slow)
    waiting = [asyncio.create_task(past.search(reader(), "okapi", "none"))]
    try:
        await reached.wait()
        owner = reader()
        waiting += [asyncio.create_task(past.search(owner, "okapi", "none")) for _ in range(32)]  # the largest pool
        assert "awake" in await use("memory_get", {"path": "MEMORY.md"})
    finally:
        for task in waiting[1:]:
            task.cancel()
        gate.set()
    assert "okapi sleeps" in (await waiting[0])[0].text
