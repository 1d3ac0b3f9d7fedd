"""Brings a database up to this release. Each file in `migrations` is applied once, in name order."""

import re
import time
from collections.abc import Set
from pathlib import Path

from madang.core.errors import StorageError
from madang.store.database import Database, Tx

_FOLDER = Path(__file__).with_name("migrations")


async def migrate(db: Database) -> None:
    await db.transact(lambda tx: apply_migrations(tx, db.dialect))


def apply_migrations(tx: Tx, dialect: str, only: Set[str] | None = None) -> None:
    """With `only`, it makes the tables of a database that has had just those."""
    tx.lock("migrations")
    tx.run("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY, applied_at DOUBLE PRECISION NOT NULL)")
    applied = {row["name"] for row in tx.rows("SELECT name FROM migrations")}
    known = {path.stem: path for path in sorted(_FOLDER.glob("*.sql"))}
    if unknown := sorted(applied.union(only or ()) - known.keys()):
        raise StorageError(
            f"The database was written by a newer Madang (it has {unknown[0]}). "
            "Upgrade Madang, or restore a backup made with this version."
        )
    for name, path in known.items():
        if name not in applied and (only is None or name in only):
            for statement in _statements(path, dialect):
                tx.run(statement)
            tx.run("INSERT INTO migrations (name, applied_at) VALUES (?, ?)", name, time.time())


def _statements(path: Path, dialect: str) -> list[str]:
    script = re.sub(r"--.*", "", path.read_text(encoding="utf-8"))
    if dialect == "sqlite":
        script = script.replace("{serial}", "INTEGER PRIMARY KEY AUTOINCREMENT")
    else:  # text sorts by its bytes, as in SQLite, whatever the server's locale
        script = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', script).replace("{serial}", "BIGSERIAL PRIMARY KEY")
    return [statement for statement in script.split(";") if statement.strip()]
