"""One moment of a database, copied to a SQLite file while others go on writing."""

import sqlite3
from contextlib import closing
from pathlib import Path

from madang.store.database import Database, Tx, marks

_PAGE = 500


def snapshot_sqlite(source: Path, target: Path) -> None:
    """Blocks, and raises sqlite3.Error if the source is damaged."""
    with (
        closing(sqlite3.connect(f"{source.as_uri()}?mode=rw", uri=True, timeout=30)) as live,
        closing(sqlite3.connect(target)) as copy,
    ):
        live.backup(copy)  # in one step, which is one read transaction
        copy.execute("PRAGMA journal_mode = DELETE")
    check_sqlite(target)


def check_sqlite(path: Path) -> None:
    with closing(sqlite3.connect(path)) as db:
        if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))


async def snapshot_postgres(postgres: Database, target: Path) -> None:
    """`target` must have had the same migrations. The workers' queue is left out: it follows from the inbox."""

    def work(tx: Tx) -> None:
        tx.snapshot()
        tx.run("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
        with closing(sqlite3.connect(target)) as copy, copy:
            listed = copy.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
            for table in [name for (name,) in listed if name != "migrations"]:
                columns = [row[1] for row in copy.execute(f"PRAGMA table_info({table})")]
                tx.run(f"DECLARE saved CURSOR FOR SELECT {','.join(columns)} FROM {table}")
                while page := tx.rows(f"FETCH {_PAGE} FROM saved"):
                    copy.executemany(f"INSERT INTO {table} VALUES ({marks(columns)})", (list(r.values()) for r in page))
                tx.run("CLOSE saved")

    await postgres.transact(work)
