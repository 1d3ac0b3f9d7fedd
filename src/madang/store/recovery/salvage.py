"""Builds a new database from every row that can still be read in a damaged one."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from madang.store.database import Row, marks
from madang.store.integrity import decodes
from madang.store.migrate import apply_migrations
from madang.store.recovery.btree import PageReader, Record, Value
from madang.store.recovery.reconcile import reconcile
from madang.store.sqlite_tx import SqliteTx


@dataclass(frozen=True, slots=True)
class Salvaged:
    """What a salvage could not save."""

    tables: tuple[str, ...]  # those that lost rows
    sessions: tuple[str, ...]  # those whose current conversation lost entries


class _Table:
    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.name = name
        self.whole = False
        self._db = db
        self._columns = db.execute('SELECT name, type, "notnull" FROM pragma_table_info(?)', (name,)).fetchall()

    def row_of(self, record: Record | None) -> Row | None:
        """None unless the record is a sound row of this table. It lacks the columns that were added after it."""
        if not record or len(record[1]) > len(self._columns):
            return None
        rowid, values = record
        row: Row = {}
        for (name, kind, required), value in zip(self._columns, values, strict=False):
            if not _fits(value, kind, required):
                return None
            row[name] = rowid if kind == "INTEGER" else value
        return row if decodes(self.name, row) else None

    def likeness(self, records: list[Record | None]) -> tuple[int, int]:
        """How many of the records are its rows, and how few columns they lack."""
        rows = [row for record in records if (row := self.row_of(record))]
        return len(rows), sum(len(row) - len(self._columns) for row in rows)

    def add(self, records: Iterable[Record | None]) -> None:
        for record in records:
            if row := self.row_of(record):
                values = list(row.values())
                sql = f"INSERT OR IGNORE INTO {self.name} ({','.join(row)}) VALUES ({marks(values)})"
                if self._db.execute(sql, values).rowcount:
                    continue
            self.whole = False


def _fits(value: Value, kind: str, required: bool) -> bool:
    if value is None:
        return not required
    return kind != "INTEGER" and isinstance(value, str) == (kind == "TEXT")  # a serial is stored as the rowid alone


def salvage(image: Path, target: Path) -> Salvaged:
    """`image` is a copy of the database with its log applied. Blocks."""
    with (
        image.open("rb") as file,
        closing(sqlite3.connect(f"{image.as_uri()}?immutable=1", uri=True)) as old,
        closing(sqlite3.connect(target, isolation_level=None)) as new,
    ):
        pages = PageReader(file)
        tx = SqliteTx(new)
        roots = {str(v[1]): v[3] for _, v in _records(pages, 1) if len(v) == 5 and v[0] == "table"}
        applied = {str(values[0]) for _, values in _records(pages, roots.pop("migrations", None))}
        counters = [values for _, values in _records(pages, roots.pop("sqlite_sequence", None)) if len(values) == 2]
        new.execute("BEGIN")
        apply_migrations(tx, "sqlite", only=applied or None)
        listed = tx.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        tables = [_Table(new, row["name"]) for row in listed if row["name"] != "migrations"]
        _copy_rows(pages, roots, tables)
        for name, last in counters:  # an id is never used twice
            if not tx.run("UPDATE sqlite_sequence SET seq = MAX(seq, ?) WHERE name = ?", last, name):
                tx.run("INSERT INTO sqlite_sequence VALUES (?, ?)", name, last)
        lost = tuple(table.name for table in tables if not table.whole and _lacks_rows(old, new, table.name))
        apply_migrations(tx, "sqlite")
        sessions = reconcile(SqliteTx(old), tx, lost)
        new.execute("COMMIT")
    return Salvaged(lost, sessions)


def _records(pages: PageReader, root: Value) -> list[Record]:
    leaves = pages.leaves(root)[0] if isinstance(root, int) else []
    return [record for leaf in leaves for record in pages.records(leaf) if record]


def _copy_rows(pages: PageReader, roots: dict[str, Value], tables: list[_Table]) -> None:
    cut_off = []
    for table in tables:
        root = roots.get(table.name)
        leaves, table.whole = pages.leaves(root) if isinstance(root, int) else ([], False)
        if not table.whole:
            cut_off.append(table)
        for leaf in leaves:
            table.add(pages.records(leaf))
    for leaf in pages.orphans() if cut_off else ():
        records = pages.records(leaf)
        (count, _), table = max(((each.likeness(records), each) for each in cut_off), key=lambda pair: pair[0])
        if count:
            table.add(records)


def _lacks_rows(old: sqlite3.Connection, new: sqlite3.Connection, table: str) -> bool:
    """SQLite counts by an index, which still lists the rows of a page that is gone."""
    sql = f"SELECT COUNT(*) FROM {table}"
    with suppress(sqlite3.Error):
        return bool(old.execute(sql).fetchone() != new.execute(sql).fetchone())
    return True
