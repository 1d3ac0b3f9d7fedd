"""Whether a SQLite database is whole: its pages, and the JSON in its rows, which SQLite does not check."""

import json
import sqlite3
from collections.abc import Callable, Mapping
from functools import partial

from madang.core.codec import decode
from madang.core.delivery import Outgoing
from madang.core.identity import Destination
from madang.core.messages import Usage
from madang.core.runs import Input, Outcome
from madang.store.sessions import ENTRY

_DECODERS: dict[str, dict[str, Callable[[str], object]]] = {
    "sessions": {"settings": json.loads, "last_destination": partial(decode, Destination)},
    "entries": {"body": partial(decode, ENTRY)},
    "inbox": {"body": partial(decode, Input)},
    "runs": {"outcome": partial(decode, Outcome), "usage": partial(decode, Usage), "record": json.loads},
    "outbox": {
        "destination": partial(decode, Destination),
        "message": partial(decode, Outgoing),
        "progress": json.loads,
    },
    "records": {"value": json.loads},
    "channel_messages": {"body": json.loads},
    "approvals": {"question": json.loads},
    "standing_approvals": {"question": json.loads},
    "spending_holds": {"charge": json.loads},
    "jobs": {"body": json.loads},
    "delegations": {"report": partial(decode, Input), "outcome": partial(decode, Outcome), "progress": json.loads},
}
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_damage(error: BaseException) -> bool:
    """Whether the error says that what is stored is wrong, and not that it is out of reach."""
    if not isinstance(error, sqlite3.Error):
        return False
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF in _DAMAGE_CODES or code == sqlite3.SQLITE_IOERR_SHORT_READ or "decode to UTF-8" in str(error)


def decodes(table: str, row: Mapping[str, object]) -> bool:
    try:
        for column, decoder in _DECODERS.get(table, {}).items():
            if (value := row.get(column)) is not None:
                decoder(str(value))
    except ValueError:
        return False
    return True


def first_fault(db: sqlite3.Connection, *, thorough: bool = True) -> str | None:
    """Blocks, as it reads every page. `thorough` also compares indexes with their tables and decodes each row."""
    try:
        verdict = db.execute(f"PRAGMA {'integrity_check' if thorough else 'quick_check'}(1)").fetchone()[0]
        if verdict != "ok":
            return " ".join(verdict.removeprefix("*** in database main ***").split())
        present = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        broken = next((table for table in _DECODERS if table in present and _has_bad_row(db, table, thorough)), None)
        return broken and f"a row of `{broken}` cannot be decoded"
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        return "a row is not UTF-8" if "UTF-8" in str(error) else str(error)  # that error quotes the row


def _has_bad_row(db: sqlite3.Connection, table: str, thorough: bool) -> bool:
    columns = _DECODERS[table]
    suspect = "1" if thorough else " OR ".join(f"({name} IS NOT NULL AND NOT json_valid({name}))" for name in columns)
    rows = db.execute(f"SELECT {','.join(columns)} FROM {table} WHERE {suspect}")
    return not all(decodes(table, dict(zip(columns, row, strict=True))) for row in rows)
