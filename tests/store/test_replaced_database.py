"""What sync and clean-up tools do to the database's files."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from madang.config.running.pidfile import presence
from madang.core.errors import StorageError
from madang.ops.doctor import treat
from madang.testing.household import PATIENCE_SECONDS

STRIKES = {
    "a copy is renamed over it": "cp ../old.db .tmp && mv .tmp madang.db",
    "it is deleted": "rm madang.db",
    "it is moved": "mv madang.db ../moved.db",
    "its log is deleted": "rm madang.db-wal",
    "its log is replaced": "cp madang.db-wal .tmp && mv .tmp madang.db-wal",
    "its log is emptied": ": > madang.db-wal",
    "the log's index is deleted": "rm madang.db-shm",
    "all three are deleted": "rm madang.db*",
    "the folder is replaced": "cd .. && cp -a .madang copy && mv .madang gone && mv copy .madang && rm -r gone",
}


async def shell(house, line):
    """In another process, since closing one of these files here would drop the gateway's locks."""
    await asyncio.to_thread(subprocess.run, ["sh", "-c", line], cwd=house.home.path, check=True)


async def used(house):
    await house.start()
    await house.say("<<first>>")
    await house.stop()
    shutil.copyfile(house.home.database, house.folder / "old.db")


def asked(house):
    return str(house.model.requests[-1].body)


@pytest.mark.parametrize("strike", STRIKES)
async def test_nothing_accepted_is_lost_and_the_owner_is_told(rig, house, strike):
    await used(house)
    await rig.start()
    await rig.ask("before")
    await shell(house, STRIKES[strike])

    await rig.ask("after")
    shown = await rig.sees("nothing was lost")
    assert sum("Another program" in each.text for each in shown) == 1
    assert "Another program" in " ".join((await house.link.call("GET", "/api/status"))["warnings"])
    assert presence(house.home)
    await house.stop()
    await house.start()
    await house.say("<<last>>")
    assert [tag for tag in ("first", "before", "after") if f"ack:{tag}" not in asked(house)] == []


@pytest.mark.parametrize("then", ["COMMIT", "ROLLBACK"], ids=["before it is written", "after it was last written"])
async def test_a_log_that_is_emptied_during_a_transaction_is_noticed(house, then):
    services = await house.start()
    await house.say("<<before>>")

    def work(tx):
        tx.run("INSERT INTO records (kind, key, value) VALUES ('test', 'test', '{}')")
        if not emptied:
            emptied.append(os.truncate(f"{house.home.database}-wal", 0))
        if then == "ROLLBACK":
            tx.run("ROLLBACK TO job")

    emptied = []
    await services.store.db.transact(work)
    assert ["Another program" in each.message for each in await services.store.incidents.open()] == [True]


async def test_a_message_between_the_two_moves_of_a_swap_does_not_displace_the_new_folder(rig, house, monkeypatch):
    monkeypatch.setattr("madang.store.rescue._SWAP_SECONDS", PATIENCE_SECONDS)
    await rig.start()
    await rig.ask("before")
    await shell(house, "cd .. && cp -a .madang copy && mv .madang gone")
    write = asyncio.create_task(house.services.store.records.put("test", "test", {}))
    await asyncio.wait([write], timeout=0.3)
    await asyncio.to_thread(subprocess.run, ["mv", "copy", ".madang"], cwd=house.home.path.parent, check=True)
    await write
    assert not (house.home.path / "copy").exists()
    await rig.ask("after")


async def test_the_database_outlives_its_folder(rig, house):
    await rig.start()
    await rig.ask("before")
    await shell(house, "mv ../.madang ../gone")
    await rig.service.say("default", "ann", "Hello?")
    await rig.sees("Put its config, workspaces and media back")
    await shell(house, "mv ../gone/madang.json ../gone/workspace .")
    await rig.ask("after")
    await house.stop()
    await house.start()
    await house.say("<<last>>")
    assert [tag for tag in ("before", "after") if f"ack:{tag}" not in asked(house)] == []


@pytest.mark.parametrize("strike", [": > madang.db", "cat ../old.db > madang.db"])
async def test_writing_into_the_file_itself_is_noticed_and_later_messages_are_kept(rig, house, strike):
    await used(house)
    await rig.start()
    for number in range(12):  # enough for the log to be folded into the file
        await house.say(f"{'long ' * 2000} <<n{number}>>", session=f"s{number}")
    await shell(house, strike)

    await rig.ask("after")
    await rig.sees("Another program")
    await house.stop()
    await house.start()
    await house.say("<<last>>")
    assert "ack:after" in asked(house)


async def test_an_acknowledged_message_outlives_a_kill_and_a_command_waits_for_the_right_file(house):
    await used(house)
    await house.spawn()
    await house.say("<<before>>")
    await shell(house, STRIKES["a copy is renamed over it"])
    exported = asyncio.create_task(house.cli("sessions", "export"))
    await house.say("<<after>>")
    assert "ack:before" in (await exported).stdout
    await house.kill()
    await house.start()
    await house.say("<<last>>")
    assert "ack:after" in asked(house)
    (copy,) = house.home.path.glob("backups/displaced-*/madang.db")
    assert copy.read_bytes() == (house.folder / "old.db").read_bytes()


async def test_a_file_replaced_just_before_a_stop_is_put_back(house):
    await used(house)
    await house.start()
    await house.say("<<before>>")
    await shell(house, STRIKES["a copy is renamed over it"])
    await house.stop()
    await house.start()
    await house.say("<<last>>")
    assert "ack:before" in asked(house)


async def test_while_it_cannot_be_put_back_nothing_is_accepted_and_the_owner_still_hears(rig, house):
    await rig.start()
    await rig.ask("before")
    (obstacle := house.home.path / "backups").touch()
    await shell(house, "rm madang.db")

    async with house.http.post(
        f"{house.url}/api/dashboard/message", json={"id": "1", "session": "main", "text": "x"}
    ) as refused:
        assert refused.status == 503
    async with house.http.get(f"{house.url}/readyz") as ready:
        assert ready.status == 503
    await rig.sees("could not be repaired")
    obstacle.unlink()
    await house.stop()
    await house.start()
    await house.say("<<last>>")
    assert "ack:before" in asked(house)


async def test_an_older_copy_that_came_while_it_was_stopped_is_reported(rig, house):
    await used(house)
    await house.start()
    await house.say("<<newer>>")
    await house.stop()
    (house.folder / "old.db").replace(house.home.database)
    await rig.start()
    await rig.sees("lacks at least 1 message")


@pytest.mark.parametrize(
    ("strike", "state"),
    [
        ("rm madang.db", "missing"),
        (": > madang.db", "empty"),
        (": > madang.db; rm database.json", "empty"),
        ("rm madang.db database.json; mkdir -p media/a/b; : > media/a/b/lease.pdf", "missing"),
    ],
)
async def test_a_lost_database_is_not_taken_for_a_new_one(house, strike, state):

    await used(house)
    await shell(house, strike)
    with pytest.raises(StorageError, match=f"is {state}, but .* backup restore .* start-afresh"):
        await house.start()
    assert [each.id for each in (await treat(house.home, house.env)).findings] == ["database.lost"]
    assert (await house.cli("storage", "start-afresh")).code == 0
    await house.start()
    assert (await house.say("<<anew>>")).text == "ack:anew"


async def test_starting_afresh_does_not_take_a_database_that_holds_data(house):
    await used(house)
    assert "--force" in (await house.cli("storage", "start-afresh")).stderr
    assert house.home.database.read_bytes() == (house.folder / "old.db").read_bytes()


async def test_what_does_no_harm_raises_no_alarm(house):
    await house.start()
    script = "import sqlite3, sys; sqlite3.connect('madang.db', timeout=30).executescript(sys.argv[1])"
    upkeep = [f'{sys.executable} -c "{script}" "{sql}"' for sql in ("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM")]
    for line in ("touch madang.db madang.db-wal", "cp madang.db* ..", *upkeep, upkeep[0]):
        await house.say("<<before>>")
        await shell(house, line)
    assert (await house.say("<<after>>")).text == "ack:after"
    assert (await house.link.call("GET", "/api/status"))["warnings"] == []
