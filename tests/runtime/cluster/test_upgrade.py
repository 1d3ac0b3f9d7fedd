"""A database of an earlier schema opens whole, and the clean-ups then keep what is still needed."""

import shutil
import sys

from madang.config.loading.loader import load_config
from madang.core.identity import SessionKey
from madang.core.messages import Usage
from madang.spending.ledger import GATEWAY, Amount, Charge, SpendingLedger
from madang.store import open_store
from madang.store.channel_log import ChannelLog
from madang.store.jobs import JobStore
from madang.store.migrate import _FOLDER
from madang.store.pages import Pages
from madang.store.retention import prune
from madang.testing.clock import FakeClock

DAY, MAIN = 86400, SessionKey("main", "main")
SAID = '{"content":[{"text":"hello","type":"text"}],"type":"user"}'
EARLIER = f"""
INSERT INTO sessions (key, agent, transcript_id, next_seq, window_start, created_at, updated_at)
    VALUES ('{MAIN}', 'main', 'live', 2, 1, 1, 2);
INSERT INTO runs (id, session, agent, trigger, state, first_seq, started_at, ended_at)
    VALUES ('old', '{MAIN}', 'main', 'chat', 'ok', 0, 1, 1), ('new', '{MAIN}', 'main', 'chat', 'ok', 1, 2, 2);
INSERT INTO entries VALUES ('{MAIN}', 0, 'ended', 'old', 'owner', '{SAID}', 0, 1),
    ('{MAIN}', 1, 'live', 'new', 'owner', '{SAID}', 0, 2);
INSERT INTO jobs (id, revision, name, agent, maker, audience, lane, wake_at, troubled, body)
    VALUES ('a', 1, 'off', 'main', 'owner', 'owner', 'idle', NULL, 0, ''),
    ('b', 1, 'later', 'main', 'owner', 'owner', 'idle', 9, 0, ''),
    ('c', 1, 'sweep', 'main', 'madang', 'owner', 'free', 1, 0, ''),
    ('d', 1, 'sooner', 'main', 'owner', 'owner', 'idle', 5, 0, '');
INSERT INTO spending VALUES ('gateway', '1971-02-01', 'main', 'm', 'chat', 1, 7, 0, 0, 0, 1, 0),
    ('agent:main', '1971-02-01', 'main', 'm', 'chat', 1, 7, 0, 0, 0, 1, 0),
    ('agent:boss', '1971-02-01', 'main', 'm', 'chat', 1, 7, 0, 0, 0, 1, 0);
INSERT INTO channel_seen VALUES ('ended', 'a', 'x'), ('live', 'b', 'y');
INSERT INTO records VALUES ('state', 'email:default:thread:ann:1', '{{}}'), ('state', 'kakao:default:held:ann', '{{}}')
"""


async def test_an_earlier_database_is_upgraded_and_tidied(house, url, tmp_path, monkeypatch):
    house.configure(storage={"url": url})
    config, clock = load_config(house.home, house.env), FakeClock(400 * DAY)
    earlier = shutil.copytree(
        _FOLDER, tmp_path / "earlier", ignore=lambda _, names: [name for name in names if name > "0017"]
    )
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["madang.store.migrate"], "_FOLDER", earlier)
        async with open_store(config) as store:
            await store.db.transact(lambda tx: [tx.run(sql) for sql in EARLIER.split(";")])

    async with open_store(config, clock) as store:
        assert len(await store.sessions.entries(MAIN)) == len(await store.records.all("state")) == 2
        seen = await store.db.transact(lambda tx: tx.rows("SELECT item, session FROM channel_seen"))
        assert seen == [{"item": "b", "session": str(MAIN)}]
        for equal in ({}, {"agent": "main"}):
            jobs = await JobStore(store.db, clock).select(3, "madang", **equal)
            assert [job["name"] for job in jobs] == ["sooner", "later", "off"]
        ledger = SpendingLedger(store.db)
        charge = Charge(("agent:main", GATEWAY), "1971-02-01", "main", "m", "chat", Usage(3, cost_usd=2))
        await ledger.reserve("call", [GATEWAY], charge.day, lambda _: (None, charge), now=0, until=1)
        assert (await ledger.settle("call", charge, charge))[GATEWAY].month == Amount(3, 10)
        assert [(row["agent"], row["calls"], row["usd"]) for row in await ledger.rows("")] == [("main", 2, 3)]
        pages = Pages(store.db, "main", "owner", "")
        before = await pages.changed_since(None)
        while before.more:
            before = await pages.changed_since(before.bookmark)

        await store.records.prune()
        await ChannelLog(store.db, clock).prune(clock.now())
        await JobStore(store.db, clock).prune(clock.now())
        assert await prune(store.db, clock.now(), 90 * DAY) == {"conversations": 1, "runs": 1}

        assert [item.run_id for item in await store.sessions.entries(MAIN)] == ["new"]
        assert list(await store.records.all("state")) == ["kakao:default:held:ann"]
        after = await pages.changed_since(before.bookmark)
        assert not after.afresh
        assert [page.count for page in await pages.listed(after.starts)] == [1]
