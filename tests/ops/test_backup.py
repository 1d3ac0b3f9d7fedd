import asyncio
import sqlite3
import tarfile
from contextlib import closing

import pytest

from madang.config.home import Home
from madang.config.loading.loader import load_config
from madang.core.errors import MadangError
from madang.core.identity import SessionKey
from madang.ops.backup import create_backup, restore_backup, verify_backup
from madang.store import open_database, open_store
from madang.store.transfer import copy_to_postgres
from tests.support.postgres import PostgresServer

MAIN = SessionKey("main", "main")


def home_in(folder):
    return Home(folder / ".madang", folder / ".madang/madang.json")


async def test_a_backup_taken_in_mid_turn_finishes_that_turn_when_restored(house):
    house.write("SOUL.md", "너는 보리다.")
    await house.start()
    await house.say("the cat is Dubu <<one>>")
    house.model.gate.clear()
    pending = await house.post("and then? <<two>>")
    await house.model.wait_for(2)
    backup = await create_backup(house.home, house.env)
    house.model.gate.set()
    await house.say("and then? <<two>>", id=pending)
    await house.say("said after the backup <<three>>")
    house.write("SOUL.md", "changed")
    with pytest.raises(MadangError, match="Stop it"):
        await restore_backup(backup.path, house.home, house.env, force=True)
    await house.stop()

    with pytest.raises(MadangError, match="--force"):
        await restore_backup(backup.path, house.home, house.env)
    restored = await restore_backup(backup.path, house.home, house.env, force=True)
    await house.start()
    resumed = await house.model.wait_for(4)

    assert "Dubu" in str(resumed.body)
    assert "<<two>>" in resumed.asked
    assert "after the backup" not in str(resumed.body)
    assert "너는 보리다." in resumed.system
    assert (restored.replaced / "home/workspace/SOUL.md").read_text() == "changed"
    assert backup.path.stat().st_mode & 0o777 == 0o600


async def test_every_copy_is_one_moment_while_turns_are_written(house, tmp_path):
    await house.start()
    await house.say("first")
    talk = asyncio.gather(*(house.say(f"message {n}", session=f"s{n % 5}") for n in range(20)))
    backups = [await create_backup(house.home, house.env) for _ in range(3)]
    await talk
    for number, backup in enumerate(backups):
        await restore_backup(backup.path, home := home_in(tmp_path / str(number)), house.env)
        with closing(sqlite3.connect(home.database)) as db:
            rows = db.execute("SELECT next_seq, (SELECT COUNT(*) FROM entries WHERE session = key) FROM sessions")
            assert {counted - stored for counted, stored in rows} == {0}


async def test_outside_workspaces_follow_the_users_home_and_caches_stay_behind(house, tmp_path):
    house.configure(agents={"defaults": {"workspace": "~/notes"}})
    house.write("MEMORY.md", "blue pot")
    house.write("node_modules/big.js", "x")
    house.write("run.sh", "true").chmod(0o755)
    (house.folder / "notes/link.md").symlink_to("MEMORY.md")
    (house.home.path / "models").mkdir()
    (house.home.path / "models/weights").write_text("x")
    with closing(sqlite3.connect(house.folder / "notes/app.db", isolation_level=None)) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x); INSERT INTO t VALUES (7)")
        made = await house.cli("backup", "create", "--json")
    moved = tmp_path / "another-machine"

    await restore_backup(archive := house.folder / made.json["path"], home_in(moved), {"HOME": str(moved)}, force=True)

    assert (moved / "notes/link.md").is_symlink()
    assert (moved / "notes/link.md").read_text() == "blue pot"
    assert (moved / "notes/run.sh").stat().st_mode & 0o100
    with closing(sqlite3.connect(moved / "notes/app.db")) as db:
        assert db.execute("SELECT x FROM t").fetchall() == [(7,)]
    with tarfile.open(archive) as tar:
        assert not [name for name in tar.getnames() if "node_modules" in name or "weights" in name]

    house.write("MEMORY.md", "newer")
    with pytest.raises(MadangError, match="notes"):
        await restore_backup(archive, home_in(tmp_path / "trial"), house.env)
    await restore_backup(archive, home_in(tmp_path / "trial"), house.env, outside=False)
    assert (house.folder / "notes/MEMORY.md").read_text() == "newer"


async def test_a_broken_config_and_a_damaged_database_are_still_saved(house, tmp_path):
    house.home.config_file.write_text("{ oops")
    house.home.database.write_bytes(b"not a database" * 100)
    backup = await create_backup(house.home, house.env)
    await restore_backup(backup.path, home := home_in(tmp_path / "new"), house.env)

    assert "does not load" in backup.manifest.notes[0]
    assert "damaged" in backup.manifest.notes[1]
    assert (home.config_file.read_text(), home.database.read_bytes()) == ("{ oops", b"not a database" * 100)


@pytest.mark.parametrize(
    "spoil",
    [lambda raw: raw[: len(raw) // 2], lambda raw: raw[:-6] + bytes([raw[-6] ^ 1]) + raw[-5:], lambda raw: b"text"],
)
async def test_a_damaged_archive_changes_nothing(house, spoil):
    soul = house.write("SOUL.md", "before")
    backup = await create_backup(house.home, house.env)
    assert (await verify_backup(backup.path)).files == 2
    soul.write_text("after")
    backup.path.write_bytes(spoil(backup.path.read_bytes()))

    with pytest.raises(MadangError, match="Nothing was changed"):
        await restore_backup(backup.path, house.home, house.env, force=True)
    assert soul.read_text() == "after"


async def test_postgresql_is_saved_as_sqlite_and_can_go_back(house, tmp_path):
    await house.start()
    await house.say("the cat is Dubu <<one>>")
    await house.stop()
    with PostgresServer() as server:
        house.configure(storage={"url": (url := server.new_database())})
        async with open_database(house.home.database) as sqlite, open_database(url) as postgres:
            before = await copy_to_postgres(sqlite, postgres)
        house.home.database.unlink()

        backup = await create_backup(house.home, house.env)
        restored = await restore_backup(backup.path, home := home_in(tmp_path / "new"), house.env)

        assert "storage migrate --replace" in restored.notes[0]
        async with open_database(home.database) as sqlite, open_database(url) as postgres:
            assert await copy_to_postgres(sqlite, postgres, replace=True) == before
        async with open_store(load_config(home, house.env)) as store:
            assert "Dubu" in str(await store.sessions.window(MAIN))


async def test_memory_and_attachments_behind_links_are_saved_and_other_links_are_named(house):
    vault, disk, project = (house.folder / name for name in ("vault", "disk", "project"))
    for folder in (vault, disk, project):
        folder.mkdir()
        (folder / "kept.md").write_text(folder.name)
    (house.workspace / "MEMORY.md").symlink_to(vault / "kept.md")
    (house.home.path / "media").symlink_to(disk)
    (house.workspace / "code").symlink_to(project)
    backup = await create_backup(house.home, house.env)
    for folder in (vault, disk):
        (folder / "kept.md").unlink()

    await restore_backup(backup.path, house.home, house.env, force=True)

    assert (house.workspace / "MEMORY.md").read_text() == "vault"
    assert (house.home.path / "media/kept.md").read_text() == "disk"
    assert [note.split()[0] for note in backup.manifest.notes] == [str(house.workspace / "code")]
