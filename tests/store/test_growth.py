"""Everyday work reads what it needs, however much is stored. It is counted in SQLite's steps, not in time."""

import re
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

import pytest

from madang.channels.contract import Author, Inbound, Place
from madang.channels.inbound.logged import as_logged
from madang.channels.inbound.unanswered import about, silences
from madang.core.identity import Peer, SessionKey
from madang.core.messages import Usage
from madang.memory import conversations
from madang.spending.ledger import GATEWAY, Charge, SpendingLedger
from madang.store.approvals import ApprovalStore
from madang.store.browsing import SessionBrowser
from madang.store.channel_log import ChannelLog
from madang.store.delegations import Delegations
from madang.store.jobs import JobStore
from madang.store.retention import prune

COPIES = 2000
STRIDE = 20
MOST_STEPS = 3 * COPIES  # reading a row takes three steps at the very least
DAY = 86400
MAIN, LONG = SessionKey("main", "main"), SessionKey("main", "long")
BOT = "irc:default"


class Steps(Counter):
    """By statement, over every connection that is opened to the gateway's database or to an index of conversations."""

    def watch(self, connection):
        current = [""]
        connection.set_trace_callback(lambda sql: current.__setitem__(0, re.sub(r"'[^']*'|\d+", "?", sql)))
        connection.set_progress_handler(lambda: self.update({current[0]: STRIDE}), STRIDE)
        return connection

    @contextmanager
    def few(self):
        self.clear()
        yield
        counted = dict(self)  # the gateway's background work goes on counting, on the database's thread
        assert counted, "nothing was counted"
        assert not {sql: count for sql, count in counted.items() if count >= MOST_STEPS}


@pytest.fixture
def steps(monkeypatch):
    counted, connect = Steps(), sqlite3.connect

    def watched(path, **options):
        connection = connect(path, **options)
        return (
            counted.watch(connection) if options and re.search(r"madang\.db$|\.sessions\.v", str(path)) else connection
        )

    monkeypatch.setattr(sqlite3, "connect", watched)
    return counted


def copy(db, table, where, **values):
    """Stores many copies of the matching rows. In `values`, `i` is the number of the copy."""
    columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})") if row[2] != "INTEGER"]
    db.execute(
        f"WITH RECURSIVE copies(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM copies WHERE i < {COPIES})"
        f" INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values.get(it, it) for it in columns)}"
        f" FROM copies CROSS JOIN (SELECT * FROM {table} WHERE {where})"
    )
    assert db.execute("SELECT changes()").fetchone()[0] >= COPIES


def grow(db, run, now):
    """From one turn: many sessions, a long one, many heartbeats after a chat, and many jobs and chat messages."""
    turn = f"run_id = '{run}'"
    for name, session, seq, trigger in (
        ("many", "'agent:main:s' || i", "0", "chat"),
        ("long", f"'{LONG}'", "2 * i", "chat"),
        ("beat", f"'{MAIN}'", "2 * i", "heartbeat"),
    ):
        id, same = f"'{name}' || i", {"session": session}
        copy(db, "runs", f"id = '{run}'", id=id, first_seq=seq, trigger=f"'{trigger}'", **same)
        copy(db, "inbox", turn, source_id=id, run_id=id, **same)
        copy(db, "entries", turn, run_id=id, seq=f"seq + {seq}", **same)
    copy(db, "sessions", f"key = '{MAIN}'", key="'agent:main:s' || i", updated_at="updated_at - i")
    db.execute("UPDATE sessions SET key = ? WHERE key = 'agent:main:s1'", (str(LONG),))
    db.execute(
        "UPDATE sessions SET next_seq = ?1 + 2, window_start = ?1 WHERE key IN (?2, ?3)",
        (2 * COPIES, str(MAIN), str(LONG)),
    )
    db.execute("UPDATE sessions SET swept_to = window_start")
    copy(db, "jobs", "name = 'tea'", id="'job' || i", name="'job' || i", key="'k' || i", maker="i")
    copy(db, "channel_messages", "1", id="'m' || i", at="at + i")
    copies = f"WITH RECURSIVE copies(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM copies WHERE i < {COPIES})"
    for table, values in {
        "outbox (key, lane, destination, message, state, created_at, next_at)": f"i, 'a', '', '', 'sent', {now}, 0",
        "job_runs (source_id, job, name, due_at, status, note, missed, tokens)": f"i, i, '', {now}, 'ok', '', 0, 0",
        "records (kind, key, value, expires_at)": f"'thread', i, '{{}}', {now + DAY}",
        "approvals (id, run_id, session, fingerprint, question, requester, state, created_at, expires_at)": (
            f"""i, i, '{MAIN}', '', '{{"tool":"exec","text":"ls"}}', '', 'deny', i, i"""
        ),
        "delegations (id, kind, label, requester, target, report, created_at, ended_at)": (
            f"i, 'subagent', '', '{MAIN}', '{LONG}', (SELECT body FROM inbox WHERE {turn}), {now}, {now}"
        ),
    }.items():
        db.execute(f"{copies} INSERT INTO {table} SELECT {values} FROM copies")


async def get(house, path):
    async with house.http.get(f"{house.url}/api/{path}") as response:
        assert response.status == 200, await response.text()
        return await response.json()


@pytest.fixture
async def grown(house, steps):
    services = await house.start()
    first = await house.say("hello")
    job = {"name": "tea", "schedule": {"every": "9d"}, "payload": {"message": "x"}, "delivery": {"mode": "none"}}
    async with house.http.post(f"{house.url}/api/cron/jobs", json=job) as response:
        assert response.status == 200, await response.text()
    heard = Inbound("m", Place("#a", Peer("group", "#a")), Author("ann", "Ann"), "hi", services.clock.now())
    await ChannelLog(services.store.db, services.clock).add(as_logged(BOT, heard))
    await house.stop()
    with closing(sqlite3.connect(house.home.database)) as db, db:
        db.execute("UPDATE channel_messages SET state = 'submitted'")
        grow(db, first.run_id, services.clock.now())


async def test_no_everyday_work_reads_a_whole_table(house, steps, grown):
    with steps.few():
        services = await house.start()
        await house.say("and now?", session="long")
        await house.say('[[tool cron {"action": "list"}]]', session="long")
    assert house.model.requests[-1].tool_results[-1].count('"tea"') == 50
    store, config, now = services.store, services.config.current, services.clock.now()
    log, jobs = ChannelLog(store.db, services.clock), JobStore(store.db, services.clock)

    pages = ("overview", "household", "sessions", "waiting", "spending", f"transcript?session={LONG}")
    tasks = (
        "tasks?limit=5",
        "tasks?kind=flow",
        "tasks?kind=heartbeat&state=failed&agent=main",
        "tasks?kind=heartbeat&limit=5",
    )
    cron = ("jobs/tea", "jobs?limit=20", "jobs?limit=20&agent=main", "built-in")
    for path in ("status", *(f"dashboard/{page}" for page in pages), *tasks, *(f"cron/{it}" for it in cron)):
        with steps.few():
            await get(house, path)

    await store.db.transact(lambda tx: tx.run("UPDATE jobs SET account = ?", BOT))
    for work in (
        jobs.accounts,
        lambda: silences(config, store),
        lambda: about(config, store, f"{BOT}:#a:m5@0"),
        lambda: store.runs.recent(agent="quiet"),
        lambda: store.runs.recent(session=SessionKey("main", "s7"), agent="main"),
        lambda: store.runs.recent(session=MAIN, trigger="chat"),
        lambda: store.runs.recent(session=MAIN, state="waiting"),
        lambda: store.runs.recent(parent_run="long5"),
        lambda: SessionBrowser(store.db).page(LONG, COPIES, 20),
        lambda: ApprovalStore(store.db).pending(now),
        lambda: Delegations(store.db, services.clock).open_for(MAIN),
        lambda: log.recent(BOT, ["#a", "#b"], "", 20),
        lambda: log.spoke_in(BOT, "#a", ""),
        lambda: log.last_heard(BOT, "#a"),
        lambda: log.last_heard(BOT),
        lambda: log.pending_chats(BOT),
        lambda: log.next_pending(BOT, "#a"),
        lambda: log.root(BOT, "#a", ""),
        lambda: log.prune(now - DAY),
        lambda: jobs.select(agent="quiet"),
        lambda: jobs.keys("harness:"),
        lambda: jobs.prune(now - DAY),
        lambda: store.records.prune(),
        lambda: prune(store.db, now, 90 * DAY),
    ):
        with steps.few():
            await work()
            await store.sessions.recent()

    await prune(store.db, now + 100 * DAY, 90 * DAY)  # all of it is old now, and is looked at once
    with steps.few():
        assert not await prune(store.db, now + 101 * DAY, 90 * DAY)


async def test_the_gateways_balance_does_not_read_each_agents_spending(house, steps):
    ledger, day = SpendingLedger((await house.start()).store.db), "2026-03-14"
    for n in range(COPIES // 2):
        charge = Charge((f"agent:a{n}", GATEWAY), day, f"a{n}", "fake/model", "chat", Usage(1, 2))
        await ledger.add(charge, pytest.fail)
    assert len(await ledger.rows(day)) == COPIES // 2
    with steps.few():
        assert (await ledger.balances([GATEWAY], day))[GATEWAY].month.tokens == 3 * COPIES // 2


async def test_a_search_of_conversations_reads_only_what_is_new_even_after_a_restart(house, steps, grown, monkeypatch):
    async def search(words):
        await house.say(f'[[tool sessions_search {{"query": "{words}"}}]]', session="asking")
        return house.model.requests[-1].tool_results[-1]

    monkeypatch.setattr(conversations, "_PATIENCE_SECONDS", 600)
    with closing(sqlite3.connect(house.home.database)) as db, db:
        db.execute("UPDATE entries SET audience = 'room:irc:#a' WHERE session IN (?, ?)", (str(MAIN), str(LONG)))
        db.execute("DELETE FROM runs WHERE trigger = 'heartbeat'")
        db.execute("UPDATE runs SET first_seq = ? WHERE session = ?", (2 * COPIES, str(LONG)))
    await house.start()
    assert "User: hello" in await search("hello")
    await house.stop()
    await house.start()
    await house.say("the okapi is asleep", session="long")
    with steps.few():
        assert "the okapi is asleep" in await search("okapi 1999")
    assert any("postings MATCH" in sql or "documents" in sql for sql in list(steps))
