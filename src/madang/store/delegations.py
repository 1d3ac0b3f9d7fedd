"""Work that one session gave to another. A row is open until it is answered; that commit queues its report."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from madang.core.codec import Json, decode, dumps, encode
from madang.core.errors import BusyError, MadangError
from madang.core.identity import SessionKey
from madang.core.runs import Input, Outcome
from madang.store.database import Param, Row, TimedQueries, Tx, transaction
from madang.store.inbox import end_wait, insert_input

SUBAGENT = "subagent"
HANDOFF = "handoff"
REPORT = "report"
WORKS_ON = "delegation"  # in `Input.data`: the delegation that the input is a step of
ASKED_IN = "askedIn"  # in `Input.data`: the session in whose client the owner began the work
_KEPT_SECONDS = 30 * 86400
_MOST_LISTED = 200
# The inbox has no index on the session alone: an input is still open, or is found through its run.
_FIRST_INPUT = (
    "SELECT id, body FROM inbox WHERE session = ? AND state <> 'done' UNION ALL"
    " SELECT id, body FROM inbox WHERE run_id IN (SELECT id FROM runs WHERE session = ?) ORDER BY id LIMIT 1"
)
_LOCK = "delegations"


@dataclass(frozen=True, slots=True)
class Delegation:
    """One piece of work that was given to a sub-agent or another agent."""

    id: str  # that of its first run
    kind: str
    label: str
    target: SessionKey
    report: Input  # what the requester will be sent, still without its content
    pool: str | None = None  # the rows of one pool take turns
    outcome: Outcome | None = None
    taken_by: str | None = None  # the tool call that collected the result, so that no report was needed
    progress: Json = field(default_factory=dict)
    created_at: float = 0

    @property
    def requester(self) -> SessionKey:
        return self.report.session

    @classmethod
    def of(cls, row: Row) -> "Delegation":
        return cls(
            *(row["id"], row["kind"], row["label"], SessionKey.parse(row["target"]), decode(Input, row["report"])),
            *(row["pool"], decode(Outcome, row["outcome"]) if row["outcome"] else None, row["taken_by"]),
            *(json.loads(row["progress"]), row["created_at"]),
        )


@dataclass(slots=True)
class Ending:
    """What is left to do once delegations were closed."""

    closed: list[str] = field(default_factory=list)
    cancel: list[str] = field(default_factory=list)  # source ids
    abandoned: list[SessionKey] = field(default_factory=list)  # of sub-agents, which may have commands running
    wake: set[SessionKey] = field(default_factory=set)


# Given a delegation and how it ended, the input that tells its requester; None tells nobody.
Reporter = Callable[[Delegation, Outcome], Input | None]
CANCELLED = Outcome("stopped", "Cancelled.", "cancelled")


class Delegations(TimedQueries):
    """The table of delegated work."""

    async def open(self, new: Delegation, work: Input, most: int, crowded: str) -> None:
        """Store it with its first input. Raises BusyError(`crowded`) if the requester has `most` such open."""
        now = self._clock.now()
        requester = str(new.requester)

        def insert(tx: Tx) -> None:
            tx.lock(_LOCK)
            if _select(tx, "id = ?", new.id):
                return
            if tx.row("SELECT id FROM runs WHERE id = ? AND stop_reason IS NOT NULL", work.parent_run):
                raise MadangError("This turn is being stopped, so nothing was started.")
            if len(_select(tx, "requester = ? AND kind = ? AND ended_at IS NULL", requester, new.kind)) >= most:
                raise BusyError(crowded)
            tx.run("DELETE FROM delegations WHERE ended_at < ?", now - _KEPT_SECONDS)
            tx.run(
                "INSERT INTO delegations (id, kind, label, requester, target, part_of, pool, report, created_at)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(new.id, new.kind, new.label, requester, str(new.target), new.report.data.get(WORKS_ON)),
                *(new.pool, encode(new.report), now),
            )
            insert_input(tx, work, now)

        await self._db.transact(insert)

    @transaction
    def add_step(self, tx: Tx, id: str, step: Callable[[Input], Input]) -> bool:
        """Queue one more input, made from the first. False if the delegation has ended."""
        tx.lock(_LOCK)
        if not (found := _select(tx, "id = ? AND ended_at IS NULL", id)):
            return False
        first = tx.rows(_FIRST_INPUT, *[str(found[0].target)] * 2)
        insert_input(tx, step(decode(Input, first[0]["body"])), self._clock.now())
        return True

    async def get(self, id: str) -> Delegation | None:
        return next(iter(await self._db.transact(lambda tx: _select(tx, "id = ?", id))), None)

    async def requested_by(self, session: SessionKey) -> list[Delegation]:
        """The open ones and the latest others, oldest first."""
        mine = "SELECT n FROM delegations WHERE requester = ?"
        latest = f"SELECT n FROM ({mine} ORDER BY n DESC LIMIT {_MOST_LISTED}) latest"
        where = f"n IN ({mine} AND ended_at IS NULL UNION ALL {latest})"
        return await self._db.transact(lambda tx: _select(tx, where, str(session), str(session)))

    async def in_pool(self, pool: str) -> list[Delegation]:
        """The open ones, oldest first."""
        return await self._db.transact(lambda tx: _select(tx, "pool = ? AND ended_at IS NULL", pool))

    @transaction
    def note(self, tx: Tx, /, id: str, **progress: object) -> bool:
        """Add to an open delegation's progress. False if there is none."""
        tx.lock(_LOCK)
        if found := _select(tx, "id = ? AND ended_at IS NULL", id):
            tx.run("UPDATE delegations SET progress = ? WHERE id = ?", dumps(found[0].progress | progress), id)
        return bool(found)

    @transaction
    def conclude(self, tx: Tx, step: Input, run_id: str, outcome: Outcome, reporter: Reporter) -> Ending:
        """A step has ended. A good outcome is the answer only if nothing more is to come."""
        tx.lock(_LOCK)
        ending = Ending()
        for found in _select(tx, "id = ? AND ended_at IS NULL", step.data[WORKS_ON]):
            if outcome.status != "ok" or not _goes_on(tx, found, step, run_id):
                self._close(tx, found, outcome, reporter, ending)
        return ending

    @transaction
    def cancel(self, tx: Tx, ids: list[str], reporter: Reporter | None = None) -> Ending:
        tx.lock(_LOCK)
        ending = Ending()
        for id in ids:
            for found in _select(tx, "id = ? AND ended_at IS NULL", id):
                self._close(tx, found, CANCELLED, reporter, ending)
        return ending

    @transaction
    def open_for(self, tx: Tx, session: SessionKey) -> list[Delegation]:
        """As `requested_by`, for a stop: it waits for one that is just being stored."""
        tx.lock(_LOCK)
        return _select(tx, "requester = ? AND ended_at IS NULL", str(session))

    def _close(self, tx: Tx, found: Delegation, outcome: Outcome, reporter: Reporter | None, ending: Ending) -> None:
        now = self._clock.now()
        tx.run("UPDATE delegations SET outcome = ?, ended_at = ? WHERE id = ?", encode(outcome), now, found.id)
        ending.closed.append(found.id)
        ending.cancel += [step.source_id for step, row in _steps(tx, found) if row["state"] != "settling"]
        if found.kind == SUBAGENT and outcome.status != "ok":
            ending.abandoned.append(found.target)
        end_wait(tx, found.requester)
        ending.wake.add(found.requester)
        for part in _select(tx, "part_of = ? AND ended_at IS NULL", found.id):
            self._close(tx, part, CANCELLED, None, ending)
        if report := reporter and reporter(found, outcome):
            insert_input(tx, report, now)
        waiting = (
            "SELECT d.target FROM delegations d JOIN runs r ON r.id = d.id"
            " WHERE d.pool = ? AND d.ended_at IS NULL AND r.state = 'waiting'"
        )
        ending.wake |= {SessionKey.parse(row["target"]) for row in tx.rows(waiting, found.pool)}

    @transaction
    def take(self, tx: Tx, found: Delegation, call: str) -> None:
        """A tool call hands the result over, so its report leaves the queue. The caller holds that session."""
        if tx.run("DELETE FROM inbox WHERE source_id = ? AND state = 'pending'", found.report.source_id):
            tx.run("UPDATE delegations SET taken_by = ? WHERE id = ?", call, found.id)

    async def queued(self, session: SessionKey) -> list[Input]:
        sql = "SELECT body FROM inbox WHERE session = ? AND state <> 'done' AND state = 'pending' AND cancelled IS NULL"
        return await self._db.transact(lambda tx: [decode(Input, row["body"]) for row in tx.rows(sql, str(session))])


def client_session(input: Input) -> str:
    """The session in whose client the owner began this work, or "" if it began elsewhere."""
    return str(input.session) if input.for_client else input.data.get(ASKED_IN, "")


def _select(tx: Tx, where: str, *params: Param) -> list[Delegation]:
    return [Delegation.of(row) for row in tx.rows(f"SELECT * FROM delegations WHERE {where} ORDER BY n", *params)]


def _steps(tx: Tx, found: Delegation) -> list[tuple[Input, Row]]:
    """Its inputs that are not done with, in order."""
    rows = tx.rows("SELECT * FROM inbox WHERE session = ? AND state <> 'done' ORDER BY id", str(found.target))
    inputs = ((decode(Input, row["body"]), row) for row in rows)
    return [(input, row) for input, row in inputs if input.data.get(WORKS_ON) == found.id]


def _goes_on(tx: Tx, found: Delegation, step: Input, run_id: str) -> bool:
    if _select(tx, "part_of = ? AND ended_at IS NULL", found.id):
        return True
    own = tx.row("SELECT id FROM inbox WHERE source_id = ?", step.source_id)
    return any(row["run_id"] != run_id and (not own or row["id"] > own["id"]) for _, row in _steps(tx, found))
