"""Sessions and their transcripts, for whoever reads them. A running turn writes through `claims`."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, cast

from pydantic import Field

from madang.core.codec import Json, decode, dumps, encode
from madang.core.errors import DamageError
from madang.core.identity import Destination, SessionKey
from madang.core.messages import Entry, Summary
from madang.store.database import Row, TimedQueries, Tx, transaction

ENTRY: Any = Annotated[Entry, Field(discriminator="type")]
LIKE_A_SUMMARY = '{"text":%'  # no other entry's body starts with that field


@dataclass(frozen=True, slots=True)
class Session:
    """One row of the sessions table."""

    key: SessionKey
    transcript_id: str
    next_seq: int
    settings: Json
    created_at: float
    updated_at: float
    active_at: float | None  # when a person last had a turn here; heartbeats and jobs do not count
    last_destination: Destination | None

    @classmethod
    def of(cls, row: Row) -> "Session":
        return cls(
            SessionKey.parse(row["key"]),
            row["transcript_id"],
            row["next_seq"],
            json.loads(row["settings"]),
            row["created_at"],
            row["updated_at"],
            row["active_at"],
            decode(Destination, row["last_destination"]) if row["last_destination"] else None,
        )


@dataclass(frozen=True, slots=True)
class StoredEntry:
    """A transcript entry with its place and audience."""

    seq: int
    entry: Entry
    transcript_id: str
    run_id: str | None
    audience: str
    created_at: float
    hidden: bool = False  # kept on disk, but out of what the model sees
    size: int = 0

    @classmethod
    def of(cls, row: Row) -> "StoredEntry":
        try:
            entry = cast(Entry, decode(ENTRY, row["body"]))
        except ValueError:
            raise DamageError(
                f"The database is damaged: entry {row['seq']} of {row['session']} cannot be decoded. "
                "`madang doctor --fix` saves what can be saved."
            ) from None
        facts = (row["transcript_id"], row["run_id"], row["audience"], row["created_at"])
        return cls(row["seq"], entry, *facts, bool(row["hidden"]), len(row["body"]))


def live_window(stored: Sequence[StoredEntry]) -> list[StoredEntry]:
    """The newest summary, then everything that is not a summary."""
    summaries = [item for item in stored if isinstance(item.entry, Summary)]
    return summaries[-1:] + [item for item in stored if not isinstance(item.entry, Summary)]


def lock_session(tx: Tx, key: SessionKey) -> None:
    tx.lock(f"session:{key}")


def ensure_session(tx: Tx, key: SessionKey, now: float) -> None:
    tx.run(
        "INSERT INTO sessions (key, agent, transcript_id, created_at, updated_at) VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (key) DO NOTHING",
        *(str(key), key.agent, str(uuid.uuid4()), now, now),
    )


def settings_of(tx: Tx, key: SessionKey) -> Json:
    """Of a session that exists."""
    settings: Json = json.loads(tx.rows("SELECT settings FROM sessions WHERE key = ?", str(key))[0]["settings"])
    return settings


def insert_entry(tx: Tx, key: SessionKey, item: StoredEntry) -> int:
    """Returns the size stored. The caller moves the session's `next_seq`."""
    body = encode(item.entry)
    tx.run(
        "INSERT INTO entries (session, seq, transcript_id, run_id, audience, body, hidden, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        *(str(key), item.seq, item.transcript_id, item.run_id, item.audience, body, int(item.hidden), item.created_at),
    )
    return len(body)


class Sessions(TimedQueries):
    """Queries over sessions and their transcripts."""

    async def get(self, key: SessionKey) -> Session | None:
        sql = "SELECT * FROM sessions WHERE key = ?"
        return await self._db.transact(lambda tx: next(map(Session.of, tx.rows(sql, str(key))), None))

    async def recent(self, agent: str | None = None, limit: int = 50, since: float = 0) -> list[Session]:
        where, params = ("AND agent = ?", [agent]) if agent else ("", [])
        sql = f"SELECT * FROM sessions WHERE updated_at >= ? {where} ORDER BY updated_at DESC LIMIT ?"
        return await self._db.transact(lambda tx: [Session.of(row) for row in tx.rows(sql, since, *params, limit)])

    @transaction
    def configure(self, tx: Tx, /, key: SessionKey, **changes: object) -> Json:
        """Change the session's own settings; None removes one. Returns them all."""
        lock_session(tx, key)
        ensure_session(tx, key, self._clock.now())
        stored = settings_of(tx, key)
        settings = {name: value for name, value in (stored | changes).items() if value is not None}
        tx.run("UPDATE sessions SET settings = ? WHERE key = ?", dumps(settings), str(key))
        return settings

    async def window(self, key: SessionKey) -> list[StoredEntry]:
        """What the model's history is built from now."""
        sql = (
            "SELECT * FROM entries WHERE session = ? AND hidden = 0"
            " AND seq >= (SELECT window_start FROM sessions WHERE key = ?) ORDER BY seq"
        )
        rows = await self._db.transact(lambda tx: [StoredEntry.of(row) for row in tx.rows(sql, str(key), str(key))])
        return live_window(rows)

    async def entries(self, key: SessionKey, *, start: int = 0, limit: int = 1000) -> list[StoredEntry]:
        """A page of everything ever stored, oldest first: earlier transcripts and hidden entries too."""
        sql = "SELECT * FROM entries WHERE session = ? AND seq >= ? ORDER BY seq LIMIT ?"
        return await self._db.transact(lambda tx: [StoredEntry.of(r) for r in tx.rows(sql, str(key), start, limit)])
