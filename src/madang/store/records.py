"""Small JSON documents by kind and key, for state that needs no table of its own."""

import json
from collections.abc import Callable

from madang.core.codec import Json, dumps
from madang.store.database import TimedQueries, Tx, transaction

_BATCH = 500


class Records(TimedQueries):
    """The table of small JSON documents."""

    async def get(self, kind: str, key: str) -> Json | None:
        return await self._db.transact(lambda tx: get_record(tx, kind, key), flush=False)

    async def all(self, kind: str) -> dict[str, Json]:
        return await self._db.transact(lambda tx: all_records(tx, kind), flush=False)

    async def put(self, kind: str, key: str, value: Json | None, *, keep: float | None = None) -> None:
        """None deletes the record. With `keep`, the daily clean-up may, that many seconds after this write."""
        await self._db.transact(lambda tx: put_record(tx, kind, key, value, self._expiry(keep)))

    @transaction
    def update(
        self, tx: Tx, kind: str, key: str, change: Callable[[Json | None], Json | None], *, keep: float | None = None
    ) -> Json | None:
        """Read, change and write in one transaction. Returns the new value."""
        tx.lock(f"record:{kind}:{key}")
        value = change(get_record(tx, kind, key))
        put_record(tx, kind, key, value, self._expiry(keep))
        return value

    async def prune(self) -> None:
        def some(tx: Tx) -> int:
            now = self._clock.now()
            old = tx.rows("SELECT kind, key FROM records WHERE expires_at < ? LIMIT ?", now, _BATCH)
            for row in old:
                tx.run("DELETE FROM records WHERE kind = ? AND key = ? AND expires_at < ?", *row.values(), now)
            return len(old)

        while await self._db.transact(some) == _BATCH:
            pass

    def _expiry(self, keep: float | None) -> float | None:
        return None if keep is None else self._clock.now() + keep


def get_record(tx: Tx, kind: str, key: str) -> Json | None:
    row = tx.row("SELECT value FROM records WHERE kind = ? AND key = ?", kind, key)
    return json.loads(row["value"]) if row else None


def all_records(tx: Tx, kind: str) -> dict[str, Json]:
    rows = tx.rows("SELECT * FROM records WHERE kind = ? ORDER BY key", kind)
    return {row["key"]: json.loads(row["value"]) for row in rows}


def put_record(tx: Tx, kind: str, key: str, value: Json | None, expires_at: float | None = None) -> None:
    if value is None:
        tx.run("DELETE FROM records WHERE kind = ? AND key = ?", kind, key)
    else:
        tx.run(
            "INSERT INTO records (kind, key, value, expires_at) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at",
            *(kind, key, dumps(value), expires_at),
        )
