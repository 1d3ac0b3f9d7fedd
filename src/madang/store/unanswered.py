"""Inputs that are not answered yet, or whose run ended without an answer."""

from dataclasses import dataclass

from madang.core.codec import decode
from madang.core.runs import Input
from madang.store.database import Param, Queries
from madang.store.runs import StoredRun


@dataclass(frozen=True, slots=True)
class Accepted:
    """An accepted input with its run, if it has one."""

    input: Input
    at: float
    run: StoredRun | None  # None while it is queued


class Unanswered(Queries):
    """Queries over inputs that have no answer."""

    async def open(self, limit: int) -> list[Accepted]:
        # Without `+ 0`, SQLite would walk the whole inbox in order rather than sort the few open rows.
        where = "i.state <> 'done' AND i.state <> 'settling' ORDER BY i.id + 0 DESC LIMIT ?"
        return await self._select(f"inbox i LEFT JOIN runs r ON r.id = i.run_id WHERE {where}", limit)

    async def ended(self, limit: int) -> list[Accepted]:
        """The latest runs that failed, or that left a person's message with no reply."""
        runs = (
            "SELECT * FROM runs WHERE ended_at IS NOT NULL AND trigger <> 'command'"
            """ AND (state <> 'ok' OR (trigger = 'chat' AND outcome LIKE '%"silent":true%'))"""
            " ORDER BY n DESC LIMIT ?"
        )
        return await self._select(f"({runs}) r JOIN inbox i ON i.run_id = r.id", limit)

    async def get(self, source_id: str) -> Accepted | None:
        found = await self._select("inbox i LEFT JOIN runs r ON r.id = i.run_id WHERE i.source_id = ?", source_id)
        return found[0] if found else None

    async def _select(self, source: str, *params: Param) -> list[Accepted]:
        return [
            Accepted(decode(Input, row["body"]), row["accepted_at"], StoredRun.of(row) if row["id"] else None)
            for row in await self._db.rows(f"SELECT i.body, i.accepted_at, r.* FROM {source}", *params)
        ]
