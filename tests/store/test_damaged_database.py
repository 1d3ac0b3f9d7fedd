import os
import sqlite3
from contextlib import closing

import pytest

from madang.ops.doctor import examine, treat
from madang.testing.household import eventually
from tests.support.postgres import PostgresServer

PAGE, TALKS = 4096, 12


def query(house, sql):
    with closing(sqlite3.connect(house.home.database)) as db, db:
        return db.execute(sql).fetchall()


def zero(house, page):
    with house.home.database.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(PAGE), (page - 1) * PAGE)


def root(house, name):
    return query(house, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")[0][0]


def leaf_with(house, text):
    """The leaf of `entries` that holds the model's answer."""
    data, children = house.home.database.read_bytes(), []
    top = data[(root(house, "entries") - 1) * PAGE :][:PAGE]
    for at in range(12, 12 + 2 * int.from_bytes(top[3:5]), 2):
        children.append(int.from_bytes(top[int.from_bytes(top[at : at + 2]) :][:4]))
    children.append(int.from_bytes(top[8:12]))
    return next(n for n in children if f'"{text}"'.encode() in data[(n - 1) * PAGE : n * PAGE])


def everything(house):
    tables = [name for (name,) in query(house, "SELECT name FROM sqlite_master WHERE type = 'table'")]
    wanted = set(tables) - {"migrations", "records"}
    return {table: sorted(query(house, f"SELECT * FROM {table}"), key=repr) for table in wanted}


@pytest.fixture
async def talked(rig, house):
    """Bob, a guest, has had a conversation that fills several pages."""
    house.write("note.txt", "긴 글 " * 3000)
    await rig.start()
    await house.say('[[tool read {"path": "note.txt"}]] <<read>>')
    for number in range(TALKS):
        await rig.ask(f"n{number}", person="bob", text="말 " * 150)
    await eventually(lambda: idle(house))
    await house.stop()


async def idle(house):
    return not any(await house.services.store.inbox.waiting())


async def ready(house):
    async with house.http.get(f"{house.url}/readyz") as response:
        return response.status


DAMAGE = {
    "a page in the middle": lambda house: zero(house, leaf_with(house, "ack:n5")),
    "the last page": lambda house: zero(house, leaf_with(house, f"ack:n{TALKS - 1}")),
    "an entry that is not JSON": lambda house: query(house, "UPDATE entries SET body = '{' WHERE body LIKE '%ack:n5%'"),
    "an entry of no known kind": lambda house: query(house, "UPDATE entries SET body = '{}' WHERE body LIKE '%k:n5%'"),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damaged_entries_mute_no_chat_and_everyone_is_told(rig, house, talked, damage):
    DAMAGE[damage](house)
    await rig.start()

    shown = await rig.ask("after", person="bob")
    assert "a part of this conversation is lost" in shown[-1]
    assert "ack:n0" in str(house.model.requests[-1].body)
    await rig.sees("may be lost: conversations")
    assert await ready(house) == 503
    for path in ("/api/status", "/api/dashboard/overview"):
        assert "was damaged" in " ".join((await house.link.call("GET", path))["warnings"])
    await rig.service.say("default", "bob", "/new")
    await rig.sees("Started a new conversation", person="bob")
    assert (await rig.ask("anew", person="bob"))[-1] == "ack:anew"

    result = await treat(house.home, house.env)
    assert [each.id for each in result.fixed] == ["database.damaged"]
    assert await ready(house) == 200


async def test_the_doctor_saves_every_other_row_and_keeps_the_damaged_file(house, talked):
    before = everything(house)
    zero(house, leaf_with(house, "ack:n5"))
    damaged = house.home.database.read_bytes()
    assert not (await examine(house.home, house.env)).ok

    done = await house.cli("doctor", "--fix")

    assert done.code == 0
    assert "may be lost: conversations" in done.stdout
    after = everything(house)
    lost = set(before.pop("entries")) - set(after.pop("entries"))
    assert 0 < len(lost) < 12
    assert after == before
    assert [path.read_bytes() for path in house.home.path.glob("backups/damaged-*/madang.db")] == [damaged]


async def test_damage_to_a_page_that_holds_no_rows_loses_none(house, talked):
    before, sound = everything(house), house.home.database.read_bytes()
    for name in ("header", "entries", "inbox", "sqlite_autoindex_entries_1", "inbox_open", "migrations"):
        house.home.database.write_bytes(sound)
        zero(house, 1 if name == "header" else root(house, name))
        result = await treat(house.home, house.env)
        assert [each.id for each in result.fixed] == ["database.damaged"], name
        after = everything(house)
        assert after == before, name


async def test_deleted_rows_do_not_come_back(house, talked):
    with closing(sqlite3.connect(house.home.database)) as db, db:
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("DELETE FROM entries WHERE seq BETWEEN 4 AND 17")
    before = everything(house)["entries"]
    zero(house, root(house, "entries"))
    await treat(house.home, house.env)
    assert everything(house)["entries"] == before


async def test_whichever_table_is_damaged_the_chat_goes_on(rig, house, talked):
    sound = house.home.database.read_bytes()
    for name in ("sessions", "inbox", "runs", "outbox", "records", "channel_messages", "sqlite_sequence"):
        house.home.database.write_bytes(sound)
        (house.home.path / "database.json").unlink()
        zero(house, root(house, name))
        await rig.start()
        await rig.ask(name, person="bob")
        assert "ack:n5" in str(house.model.requests[-1].body), name
        await eventually(house.services.store.incidents.open)
        await eventually(lambda: idle(house))
        await house.stop()


async def test_when_no_repair_can_be_made_the_sender_is_told_and_new_works(rig, house, talked):
    DAMAGE["an entry of no known kind"](house)
    (house.home.path / "backups").touch()
    await rig.start()
    await rig.service.say("default", "bob", "Hello?")
    await rig.sees("This conversation cannot be read", person="bob")
    await rig.sees("could not be repaired")
    assert await ready(house) == 503
    assert (await rig.ask("anew", person="bob", text="/new"))[-1] == "ack:anew"


async def test_a_sender_whose_waiting_message_is_lost_is_told(rig, house, talked):
    await rig.start()
    house.model.gate.clear()
    await rig.service.say("default", "bob", "<<waiting>>")
    await house.model.wait_for(lambda request: "<<waiting>>" in request.asked)
    await house.stop()
    house.model.gate.set()
    query(house, "UPDATE inbox SET body = 'x' WHERE state <> 'done'")
    await rig.start()
    await rig.sees("Please send it again", person="bob")
    await rig.ask("again", person="bob")


async def test_with_postgresql_the_sender_and_the_owner_are_told_and_new_works(rig, house):
    from tests.support.cluster import Cluster

    with PostgresServer() as server:
        async with Cluster(house, server.new_database()) as cluster:
            await rig.start()
            await cluster.start_worker()
            await rig.ask("first", person="bob")
            for sql in ("UPDATE entries SET body = '{'", "UPDATE sessions SET epoch = epoch + 1"):  # and not cached
                await cluster.store.db.transact(lambda tx, sql=sql: tx.run(sql))
            await rig.service.say("default", "bob", "Hello?")
            await rig.sees("This conversation cannot be read", person="bob")
            await rig.sees("cannot be decoded")
            assert "cannot be decoded" in " ".join((await house.link.call("GET", "/api/status"))["warnings"])
            await rig.ask("anew", person="bob", text="/new")
            await house.stop()


async def test_the_gap_is_marked_where_it_is(house, talked):
    zero(house, leaf_with(house, "ack:n5"))
    await treat(house.home, house.env)
    ((key,),) = query(house, "SELECT DISTINCT session FROM entries WHERE body LIKE '%ack:n0%'")
    for command in (("show", key), ("export", key), ("export", key, "--format", "md")):
        before, after = (await house.cli("sessions", *command)).stdout.split("was lost here")
        assert "ack:n0" in before
        assert f"ack:n{TALKS - 1}" in after


async def test_a_page_zeroed_under_a_running_gateway_is_kept_as_damaged(house, talked):
    page = leaf_with(house, "ack:n5")
    await house.spawn()
    zero(house, page)
    await house.say("<<after>>")
    await eventually(lambda: list(house.home.path.glob("backups/*/madang.db")))
    assert {path.name.partition("-")[0] for path in house.home.path.glob("backups/*")} == {"damaged"}
