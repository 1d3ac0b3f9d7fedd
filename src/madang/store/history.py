"""Looking back over stored conversations: their last entries, where their words came from, and their explanations."""

import json
from collections.abc import Sequence

from madang.core.codec import Json
from madang.core.identity import SessionKey
from madang.core.outside import OPENING
from madang.store.database import Queries, marks
from madang.store.sessions import Sessions, StoredEntry

OUTSIDE_TEXT = "outsideText"  # in a run's record: the sources of the outside text in its context
_FROM_OUTSIDE = '%"origin":"outside"%'


class History(Queries):
    """Queries over stored conversations."""

    @classmethod
    def of(cls, sessions: Sessions) -> "History":
        return cls(sessions._db)

    async def latest(self, key: SessionKey, limit: int) -> list[StoredEntry]:
        """The session's last entries, oldest first, whichever transcript they belong to."""
        sql = "SELECT * FROM entries WHERE session = ? AND hidden = 0 ORDER BY seq DESC LIMIT ?"
        return await self._db.transact(lambda tx: [StoredEntry.of(row) for row in tx.rows(sql, str(key), limit)][::-1])

    async def outside_runs(self, key: SessionKey) -> set[str]:
        """The runs in the session's window that answered a webhook or another outside trigger."""
        sql = (
            "SELECT run_id FROM inbox WHERE body LIKE ? AND run_id IN (SELECT run_id FROM entries"
            " WHERE session = ? AND seq >= (SELECT window_start FROM sessions WHERE key = ?))"
        )
        return {row["run_id"] for row in await self._db.rows(sql, _FROM_OUTSIDE, str(key), str(key))}

    async def outside_among(self, run_ids: Sequence[str]) -> set[str]:
        """Those of the runs that had outside text in their context. The later parts find an earlier release's."""
        if not run_ids:
            return set()
        sql = (
            f"SELECT id AS run_id FROM runs WHERE record LIKE ? AND id IN ({marks(run_ids)})"
            f" UNION SELECT run_id FROM inbox WHERE body LIKE ? AND run_id IN ({marks(run_ids)})"
            " UNION SELECT r.id FROM runs r JOIN entries e ON e.session = r.session AND e.seq >= r.first_seq"
            " AND e.run_id = r.id"
            f" WHERE r.trigger = 'flow' AND e.body LIKE ? AND r.id IN ({marks(run_ids)})"
        )
        params = (f'%"{OUTSIDE_TEXT}":[{{%', *run_ids, _FROM_OUTSIDE, *run_ids, f"%{OPENING}%", *run_ids)
        return {row["run_id"] for row in await self._db.rows(sql, *params)}

    async def records_of(self, run_ids: Sequence[str]) -> list[Json]:
        sql = f"SELECT record FROM runs WHERE id IN ({marks(run_ids)})"
        return [json.loads(row["record"]) for row in await self._db.rows(sql, *run_ids)] if run_ids else []

    async def records(self, key: SessionKey, limit: int) -> list[Json]:
        """The explanations of the session's last runs, oldest first."""
        rows = await self._db.rows("SELECT record FROM runs WHERE session = ? ORDER BY n DESC LIMIT ?", str(key), limit)
        return [json.loads(row["record"]) for row in reversed(rows)]
