"""Jobs and their history. A change commits with the inputs and messages that it causes, or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

from madang.core.clock import Clock
from madang.core.delivery import Outgoing
from madang.core.identity import Destination, SessionKey
from madang.core.runs import Input
from madang.store.database import Database, Param, Row, Tx
from madang.store.inbox import insert_input
from madang.store.outbox import insert_delivery
from madang.store.sessions import lock_session

# `idle` jobs need one of the limited slots to start and `busy` ones hold one; `free` ones need none.
Lane = Literal["idle", "busy", "free"]
_HISTORY_SECONDS, _HISTORY_AT_LEAST, _HISTORY_AT_MOST = 30 * 86400, 20, 2000
_PRUNE_BATCH = 200
_ONE_OFF = (":cron:%", ":hook:isolated:%", ":flow:%")  # session keys, after the agent
_WITH_DELIVERY = "SELECT j.*, o.state AS sent FROM jobs j LEFT JOIN outbox o ON o.key = j.last_delivery"


@dataclass(frozen=True, slots=True)
class JobRow:
    id: str
    revision: int
    key: str | None
    name: str
    agent: str
    maker: str
    audience: str
    lane: Lane
    wake_at: float | None
    account: str | None  # `<channel>:<account>` of the destination
    troubled: int
    last_delivery: str | None
    body: str


@dataclass(frozen=True, slots=True)
class JobRun:
    source_id: str
    job: str
    name: str
    due_at: float
    status: Literal["running", "ok", "error", "skipped"]
    note: str = ""  # the start of the result, the error, or why it was skipped
    missed: int = 0  # later due times that this run stands in for
    run_id: str | None = None
    started_at: float | None = None
    ended_at: float | None = None
    delivery: str | None = None  # its key in the outbox
    tokens: int = 0


@dataclass(frozen=True, slots=True)
class Effects:
    inputs: tuple[Input, ...] = ()
    runs: tuple[JobRun, ...] = ()
    messages: tuple[tuple[str, Destination, Outgoing], ...] = ()
    withdraws: tuple[SessionKey, str] | None = None  # an input that must not have begun, and then never does
    retimed: bool = False  # the job's time has been checked against a clock that was set back


@dataclass(frozen=True, slots=True)
class Write:
    id: str
    revision: int  # the one that was read; 0 for a job that does not exist
    row: JobRow | None  # None removes the job
    effects: Effects


class JobStore:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db, self._clock = db, clock

    async def write(self, writes: Sequence[Write]) -> list[bool]:
        """False for each job that someone else changed first. None of its effects then happen."""
        now = self._clock.now()

        def work(tx: Tx) -> list[bool]:
            tx.lock("jobs")
            return [_write(tx, write, now) for write in writes]

        return await self._db.transact(work)

    async def select(self, limit: int = 1 << 30, **equal: Param) -> list[Row]:
        """Soonest first. `sent` is the state of each job's last delivery."""
        where = " AND ".join(f"j.{column} = ?" for column in equal) or "1 = 1"
        return await self._rows(
            f"{_WITH_DELIVERY} WHERE {where} ORDER BY j.wake_at IS NULL, j.wake_at, j.id LIMIT ?",
            *(*equal.values(), limit),
        )

    async def named(self, name: str) -> list[Row]:
        """Jobs with that key or name, or whose id starts so."""
        where = "j.key = ? OR j.name = ? OR substr(j.id, 1, ?) = ?"
        return await self._rows(f"{_WITH_DELIVERY} WHERE {where} LIMIT 50", name, name, max(len(name), 4), name)

    async def keys(self, prefix: str) -> list[str]:
        rows = await self._rows("SELECT key FROM jobs WHERE substr(key, 1, ?) = ?", len(prefix), prefix)
        return [row["key"] for row in rows]

    async def due(self, now: float, slots: int, limit: int) -> tuple[list[Row], float | None]:
        """The jobs that need attention now, and the next moment at which one will, unless a slot comes free."""

        def work(tx: Tx) -> tuple[list[Row], float | None]:
            free = slots - tx.rows("SELECT COUNT(*) AS n FROM jobs WHERE lane = 'busy'")[0]["n"]
            rows, moments = [], []
            for lane, most in (("free", limit), ("busy", limit), ("idle", min(free, limit))):
                first = tx.rows("SELECT MIN(wake_at) AS first FROM jobs WHERE lane = ?", lane)[0]["first"]
                if most > 0 and first is not None:
                    moments.append(first)
                    sql = "SELECT * FROM jobs WHERE lane = ? AND wake_at <= ? ORDER BY wake_at LIMIT ?"
                    rows += tx.rows(sql, lane, now, most) if first <= now else []
            return rows, min(moments, default=None)

        return await self._db.transact(work)

    async def set_after(self, moment: float, limit: int) -> list[Row]:
        """The jobs that were given their time when the clock read later than this."""
        return await self._rows("SELECT * FROM jobs WHERE set_at > ? LIMIT ?", moment, limit)

    async def worrying(self, overdue_before: float, limit: int) -> list[Row]:
        where = "j.troubled = 1 OR j.wake_at < ? OR o.state = 'failed' OR (o.state = 'pending' AND o.attempts > 1)"
        return await self._rows(f"{_WITH_DELIVERY} WHERE {where} ORDER BY j.id LIMIT ?", overdue_before, limit)

    async def accounts(self) -> list[Row]:
        """Each `account` that a scheduled job delivers through, with the `count` of them and one `job`."""
        return await self._rows(
            "SELECT account, COUNT(*) AS count, MIN(id) AS job FROM jobs"
            " WHERE account IS NOT NULL AND wake_at IS NOT NULL GROUP BY account"
        )

    async def history(self, limit: int, **equal: Param) -> list[Row]:
        """Newest first, each with the state of its delivery as `sent`, and its `send_error`."""
        where = " AND ".join(f"r.{column} = ?" for column in equal) or "1 = 1"
        return await self._rows(
            "SELECT r.*, o.state AS sent, o.error AS send_error FROM job_runs r"
            f" LEFT JOIN outbox o ON o.key = r.delivery WHERE {where} ORDER BY r.n DESC LIMIT ?",
            *(*equal.values(), limit),
        )

    async def record(self, run: JobRun) -> None:
        await self._db.transact(lambda tx: _upsert(tx, "job_runs", "source_id", run))

    async def is_waiting(self, source_id: str) -> bool:
        return bool(await self._rows("SELECT id FROM inbox WHERE source_id = ? AND state = 'pending'", source_id))

    async def prune(self, transcripts_before: float | None) -> None:
        """Forget old history and old isolated runs. A run whose result is undelivered is kept."""
        await self._db.transact(lambda tx: _prune_history(tx, self._clock.now() - _HISTORY_SECONDS))
        if transcripts_before is None:
            return
        sql = "SELECT key FROM sessions WHERE key LIKE ('agent:' || agent || ?) AND created_at < ?"
        keys = [row["key"] for rest in _ONE_OFF for row in await self._rows(sql, rest, transcripts_before)]
        for start in range(0, len(keys), _PRUNE_BATCH):
            await self._prune_sessions(keys[start : start + _PRUNE_BATCH], transcripts_before)

    async def _prune_sessions(self, keys: Sequence[str], before: float) -> None:
        def work(tx: Tx) -> None:
            tx.lock("jobs")
            for key in keys:
                _prune_session(tx, key, before)

        await self._db.transact(work)

    async def _rows(self, sql: str, *params: Param) -> list[Row]:
        return await self._db.transact(lambda tx: tx.rows(sql, *params))


def _write(tx: Tx, write: Write, now: float) -> bool:
    stored, row, effects = tx.row("SELECT revision, wake_at FROM jobs WHERE id = ?", write.id), write.row, write.effects
    if (stored["revision"] if stored else 0) != write.revision:
        return False
    if row and row.key and not stored and tx.row("SELECT id FROM jobs WHERE key = ?", row.key):
        return False
    if effects.withdraws:
        session, source_id = effects.withdraws
        lock_session(tx, session)
        if not tx.run("DELETE FROM inbox WHERE source_id = ? AND state = 'pending'", source_id):
            return False
    if row:
        _upsert(tx, "jobs", "id", row)
        if effects.retimed or not stored or stored["wake_at"] != row.wake_at:
            tx.run("UPDATE jobs SET set_at = ? WHERE id = ?", now, row.id)
    else:
        tx.run("DELETE FROM jobs WHERE id = ?", write.id)
    for input in effects.inputs:
        insert_input(tx, input, now)
    for run in effects.runs:
        _upsert(tx, "job_runs", "source_id", run)
    for key, destination, message in effects.messages:
        insert_delivery(tx, key, destination, message, None, now)
    return True


def _upsert(tx: Tx, table: str, key: str, row: JobRow | JobRun) -> None:
    names = [field.name for field in fields(row)]
    tx.run(
        f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}) ON CONFLICT ({key})"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names if name != key)}",
        *(getattr(row, name) for name in names),
    )


def _prune_history(tx: Tx, before: float) -> None:
    tx.run(
        "DELETE FROM job_runs WHERE n IN (SELECT n FROM"
        " (SELECT n, job, due_at, ROW_NUMBER() OVER (PARTITION BY job ORDER BY n DESC) AS age FROM job_runs) ranked"
        " WHERE age > ? OR (due_at < ? AND (age > ? OR job NOT IN (SELECT id FROM jobs))))",
        *(_HISTORY_AT_MOST, before, _HISTORY_AT_LEAST),
    )


def _prune_session(tx: Tx, key: str, before: float) -> None:
    lock_session(tx, SessionKey.parse(key))
    old = (
        "SELECT id FROM runs r WHERE session = ? AND ended_at < ?"
        " AND NOT EXISTS (SELECT 1 FROM outbox o WHERE o.run_id = r.id AND o.state <> 'sent')"
        " AND NOT EXISTS (SELECT 1 FROM inbox i WHERE i.run_id = r.id AND i.state <> 'done')"
        # A flow reads its state from the runs of its steps.
        " AND NOT EXISTS (SELECT 1 FROM runs p WHERE p.id = r.parent_run AND (p.ended_at IS NULL OR p.ended_at >= ?))"
    )
    tx.run(f"DELETE FROM entries WHERE session = ? AND run_id IN ({old})", key, key, before, before)
    for table, column in (("outbox", "run_id"), ("inbox", "run_id"), ("runs", "id")):
        tx.run(f"DELETE FROM {table} WHERE {column} IN ({old})", key, before, before)
    tx.run(
        "DELETE FROM sessions WHERE key = ? AND NOT EXISTS (SELECT 1 FROM runs WHERE session = ?)"
        " AND NOT EXISTS (SELECT 1 FROM inbox WHERE session = ? AND state <> 'done')",
        *(key, key, key),
    )
