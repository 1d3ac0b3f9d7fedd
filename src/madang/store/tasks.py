"""Detached work, read from the inbox and the runs. Nothing is written for it, so no kind of work can be missing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from madang.core.codec import decode
from madang.core.runs import Input
from madang.store.database import Queries, Row, Tx, distinct, transaction
from madang.store.inbox import run_id_for
from madang.store.runs import StoredRun

_SELECT = (
    "SELECT i.body, i.cancelled, i.accepted_at, r.*,"
    " (SELECT o.state FROM outbox o WHERE o.key = 'reply:' || r.id) AS delivery"
)
_UNATTENDED = "trigger <> 'chat'"  # the condition of the indexes by kind
_ACCEPTED = f"{_SELECT} FROM inbox i LEFT JOIN runs r ON r.id = i.run_id"
# Without `+ 0`, SQLite would walk the whole inbox in order rather than sort the few open rows.
_QUEUED = f"{_ACCEPTED} WHERE i.state <> 'done' AND i.state = 'pending' ORDER BY i.id + 0 DESC"


@dataclass(frozen=True, slots=True)
class Work:
    """An accepted input, with its run once that has begun."""

    input: Input
    accepted_at: float
    cancelled: bool
    run: StoredRun | None
    delivery: str | None

    @property
    def id(self) -> str:
        return self.run.id if self.run else run_id_for(self.input.source_id)

    @classmethod
    def of(cls, row: Row) -> "Work":
        run = StoredRun.of(row) if row["id"] else None
        return cls(decode(Input, row["body"]), row["accepted_at"], bool(row["cancelled"]), run, row["delivery"])


def _latest(tx: Tx, kind: str, agent: str | None, states: Sequence[str], limit: int) -> list[int]:
    """The numbers of the last runs in each state. Asked one state at a time, the index has them in order."""
    where, params = ("trigger = ? AND agent = ?", (kind, agent)) if agent else ("trigger = ?", (kind,))
    where += "" if kind == "chat" else f" AND {_UNATTENDED}"
    sql = f"SELECT n FROM runs WHERE {where} AND state = ? ORDER BY n DESC LIMIT ?"
    wanted = set(states or distinct(tx, "state", "runs", where, *params))
    return [row["n"] for state in wanted for row in tx.rows(sql, *params, state, limit)]


class WorkLog(Queries):
    """Queries over work that runs in the background."""

    async def queued(self) -> list[Work]:
        """Newest first."""
        return await self._db.transact(lambda tx: [Work.of(row) for row in tx.rows(_QUEUED)])

    @transaction
    def begun(
        self, tx: Tx, *, kind: str | None, hidden: Collection[str], agent: str | None, states: Sequence[str], limit: int
    ) -> list[Work]:
        """Newest first: one `kind` of trigger, or all but the `hidden`."""
        tx.snapshot()
        kinds = [kind] if kind else sorted({"chat", *distinct(tx, "trigger", "runs", _UNATTENDED)} - {*hidden})
        numbers = sorted(n for each in kinds for n in _latest(tx, each, agent, states, limit))[-limit:]
        sql = f"{_SELECT} FROM runs r CROSS JOIN inbox i WHERE i.run_id = r.id AND r.n = ?"
        return [Work.of(row) for n in reversed(numbers) for row in tx.rows(sql, n)][:limit]

    @transaction
    def starting_with(self, tx: Tx, prefix: str) -> list[Work]:
        tx.snapshot()
        rows = tx.rows(f"{_ACCEPTED} WHERE i.run_id >= ? AND i.run_id < ? LIMIT 50", prefix, prefix + "z")
        return [item for row in [*rows, *tx.rows(_QUEUED)] if (item := Work.of(row)).id.startswith(prefix)]

    @transaction
    def children(self, tx: Tx, run_id: str) -> list[Work]:
        """Oldest first."""
        tx.snapshot()
        rows = tx.rows(f"{_ACCEPTED} WHERE r.parent_run = ? ORDER BY i.id", run_id)
        items = map(Work.of, [*rows, *reversed(tx.rows(_QUEUED))])
        return [item for item in items if item.input.parent_run == run_id]

    async def by_source(self, source_id: str) -> Work | None:
        row = await self._db.row(f"{_ACCEPTED} WHERE i.source_id = ?", source_id)
        return Work.of(row) if row else None

    async def open_by_session(self, source_prefix: str) -> dict[str, int]:
        """How many unfinished inputs each session has, of those whose source id starts so."""
        sql = "SELECT session, COUNT(*) AS n FROM inbox WHERE state <> 'done' AND source_id LIKE ? GROUP BY session"
        return {row["session"]: row["n"] for row in await self._db.rows(sql, f"{source_prefix}%")}

    async def approval_of(self, run_id: str) -> Row | None:
        """The first question that the run put, whether or not its answer has been used."""
        sql = "SELECT id, state, decided_by, expires_at FROM approvals WHERE run_id = ? ORDER BY created_at LIMIT 1"
        return await self._db.row(sql, run_id)
