"""Copies every table from one database to another, and commits only what reads back the same."""

import asyncio
import hashlib
from collections.abc import Callable, Iterator

from madang.core.codec import dumps
from madang.core.errors import MadangError
from madang.store.database import Database, Param, Row, Tx, marks

Query = Callable[..., list[Row]]
_PAGE = 500


async def copy_to_postgres(sqlite: Database, postgres: Database, *, replace: bool = False) -> dict[str, int]:
    """Both must have had the same migrations, and nothing else may be using either. Returns the rows of each table."""
    loop = asyncio.get_running_loop()

    def source(sql: str, *params: Param) -> list[Row]:
        return asyncio.run_coroutine_threadsafe(sqlite.rows(sql, *params), loop).result()

    return await postgres.transact(lambda target: _copy(source, target, replace))


def _copy(source: Query, target: Tx, replace: bool) -> dict[str, int]:
    target.lock("migrations")
    target.run("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0")
    listed = source("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    tables = [row["name"] for row in listed if row["name"] != "migrations"]
    if not replace and (used := [table for table in tables if target.row(f"SELECT 1 FROM {table} LIMIT 1")]):
        raise MadangError(
            f"The PostgreSQL database already holds state ({', '.join(used)}), so nothing was copied. "
            "Use an empty database, or stop every gateway and worker and pass --replace to discard that state."
        )
    target.run(f"TRUNCATE {', '.join(tables)}")
    return {table: _copy_table(source, target, table) for table in tables}


def _copy_table(source: Query, target: Tx, table: str) -> int:
    columns = [row["name"] for row in source(f"PRAGMA table_info({table})")]
    count = written = 0
    for page in _source_pages(source, table):
        values = [[row[column] for column in columns] for row in page]
        rows = ",".join([f"({marks(columns)})"] * len(page))
        target.run(f"INSERT INTO {table} ({','.join(columns)}) VALUES {rows}", *(v for row in values for v in row))
        count += len(page)
        written += sum(map(_digest, values))
    target.run(f"DECLARE copied CURSOR FOR SELECT {','.join(columns)} FROM {table}")
    found = 0
    while page := target.rows(f"FETCH {_PAGE} FROM copied"):
        found += sum(_digest(list(row.values())) for row in page)
    target.run("CLOSE copied")
    if found != written:
        raise MadangError(f"The table {table} did not read back as it was written, so nothing was copied.")
    for column in columns:
        if (sequence := target.rows("SELECT pg_get_serial_sequence(?, ?) AS name", table, column)[0]["name"]) and count:
            target.run(f"SELECT setval(?, MAX({column})) FROM {table}", sequence)
    return count


def _source_pages(source: Query, table: str) -> Iterator[list[Row]]:
    sql = f"SELECT rowid AS position_, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_PAGE}"
    after = 0
    while page := source(sql, after):
        yield page
        after = page[-1]["position_"]


def _digest(values: list[Param]) -> int:
    """Summed over a table, it does not depend on the order of the rows. PostgreSQL's text cannot hold NUL."""
    plain = [value.replace("\0", "\ufffd") if isinstance(value, str) else value for value in values]
    return int.from_bytes(hashlib.sha256(dumps(plain).encode()).digest())
