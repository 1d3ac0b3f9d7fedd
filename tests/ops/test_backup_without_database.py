"""Backups of a household whose database is lost or damaged, and bringing back the database alone."""

import re
import shlex
import sqlite3
from contextlib import closing

import pytest

from madang.core.errors import MadangError
from madang.ops.backup import create_backup, restore_backup
from madang.ops.doctor import examine


def run_sql(house, sql):
    with closing(sqlite3.connect(house.home.database)) as db, db:
        db.execute(sql)


def blank(house):
    house.home.database.unlink()
    run_sql(house, "PRAGMA user_version = 1")


LOSSES = {
    "missing": lambda house: house.home.database.unlink(),
    "empty": lambda house: house.home.database.write_bytes(b""),
    "blank": blank,
    "garbage": lambda house: house.home.database.write_bytes(b"not a database" * 100),
    "a bad row": lambda house: run_sql(house, "UPDATE entries SET body = '{}'"),
}


@pytest.fixture
async def used(house):
    house.write("MEMORY.md", "old")
    await house.start()
    await house.say("<<first>>")
    await house.stop()


async def test_create_verify_and_restore_all_fail_and_the_database_still_counts_as_lost(house, used):
    house.home.database.unlink()
    made = await house.cli("backup", "create")
    archive = made.stdout.strip()
    checked = await house.cli("backup", "verify", archive)
    restored = await house.cli("backup", "restore", "--force", archive)

    assert [done.code for done in (made, checked, restored)] == [1, 1, 1]
    assert ["no good database" in done.stderr for done in (made, checked, restored)] == [True] * 3
    assert "whole" not in checked.stdout
    assert "database.lost" in [each.id for each in (await examine(house.home, house.env)).findings]


@pytest.mark.parametrize("loss", LOSSES)
async def test_such_an_archive_replaces_no_good_database(house, used, loss):
    good = house.home.database.read_bytes()
    LOSSES[loss](house)
    backup = await create_backup(house.home, house.env)
    house.home.database.write_bytes(good)

    await restore_backup(backup.path, house.home, house.env, force=True)
    with pytest.raises(MadangError, match="no good database"):
        await restore_backup(backup.path, house.home, house.env, force=True, database_only=True)

    assert house.home.database.read_bytes() == good


async def test_an_archive_from_before_the_first_start_neither_replaces_the_database_nor_hides_its_loss(house):
    backup = await create_backup(house.home, house.env)
    await house.start()
    await house.stop()
    await restore_backup(backup.path, house.home, house.env, force=True)
    house.home.database.unlink()
    await restore_backup(backup.path, house.home, house.env, force=True)
    assert "database.lost" in [each.id for each in (await examine(house.home, house.env)).findings]


@pytest.mark.parametrize("loss", ["missing", "a bad row"])
async def test_the_advice_names_the_newest_good_archive_and_leaves_memory_alone(house, used, loss):
    _, good = [await create_backup(house.home, house.env) for _ in range(2)]
    memory = house.write("MEMORY.md", "newer")
    LOSSES[loss](house)
    await create_backup(house.home, house.env)

    (fix,) = (each.fix for each in (await examine(house.home, house.env)).findings if "backup restore" in each.fix)
    command = shlex.split(re.search(r"`madang (backup restore .*?)`", fix)[1])
    assert command[-1] == str(good.path)
    assert (await house.cli(*command)).code == 0

    assert memory.read_text() == "newer"
    await house.start()
    await house.say("<<next>>")
    assert "ack:first" in str(house.model.requests[-1].body)


async def test_a_full_restore_names_the_newer_files_that_it_set_aside(house, used):
    house.write("SOUL.md", "same")
    backup = await create_backup(house.home, house.env)
    newer = [house.write(name, "newer") for name in ("MEMORY.md", "plan.md")]
    done = await house.cli("backup", "restore", "--force", str(backup.path))
    assert [line.strip() for line in done.stderr.splitlines() if line.startswith("  ")] == [str(it) for it in newer]
