"""The writes of a running turn. Each is fenced by the session's epoch, so a lost claim cannot commit."""

import json
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from madang.core.codec import Json, decode, dumps, encode
from madang.core.delivery import Outgoing
from madang.core.errors import StaleClaimError
from madang.core.identity import Destination, SessionKey
from madang.core.messages import AssistantMessage, Entry, Usage, UserMessage
from madang.core.runs import Input, Outcome
from madang.store.database import Param, TimedQueries, Tx
from madang.store.inbox import new_run_id, pending_inputs, run_id_for
from madang.store.outbox import insert_delivery
from madang.store.runs import inputs_of
from madang.store.sessions import LIKE_A_SUMMARY, Session, StoredEntry, insert_entry, lock_session, settings_of

MAX_BATCH = 50
WORKED = "workedSeconds"
# Given the session's settings, a run's first input and the next in the queue: whether one run takes both.
Joins = Callable[[Json, Input, Input], bool]
# Whether the dispatcher's grant of the session to this process still stands.
Granted = Callable[[Tx], bool]


@dataclass(slots=True)
class Claim:
    """One holder's right to advance one run, with the state that is saved at each of its commits."""

    session: Session
    epoch: int
    run_id: str
    inputs: list[Input]
    first_seq: int
    started_at: float
    crashes: int  # how often the run was cut off since it last made progress
    resumed: bool
    stop_reason: str | None
    record: Json
    usage: Usage
    working_since: float | None = None  # by the monotonic clock, as if all its tries had been one
    held: tuple[StoredEntry, ...] = ()  # appended without a commit; the next one stores those that are not yet


class Claims(TimedQueries):
    """Claims sessions, and writes on a claim's behalf."""

    async def take(self, key: SessionKey, collects: Joins, granted: Granted | None = None) -> Claim | None:
        """Claim the session's open run, or start one from its queue. None if it has no work."""

        def work(tx: Tx) -> Claim | None:
            lock_session(tx, key)
            if granted and not granted(tx):
                return None
            run = tx.row("SELECT * FROM runs WHERE session = ? AND ended_at IS NULL", str(key))
            queued = [] if run else pending_inputs(tx, key, 1)
            if not run and not queued:
                return None
            row = tx.rows("UPDATE sessions SET epoch = epoch + 1 WHERE key = ? RETURNING *", str(key))[0]
            session = Session.of(row)
            if not run:
                return self._start(tx, session, row["epoch"], *queued[0], collects)
            return Claim(
                session=session,
                epoch=row["epoch"],
                run_id=run["id"],
                inputs=inputs_of(tx, run["id"]),
                first_seq=run["first_seq"],
                started_at=run["started_at"],
                crashes=run["attempts"],
                resumed=True,
                stop_reason=run["stop_reason"],
                record=json.loads(run["record"]),
                usage=decode(Usage, run["usage"]),
            )

        return await self._db.transact(work, flush=False)  # whatever the run does or delivers is flushed first

    def _start(self, tx: Tx, session: Session, epoch: int, first: Input, stop: str | None, collects: Joins) -> Claim:
        run_id = run_id_for(first.source_id)
        key = session.key
        now = self._clock.now()
        if first.trigger == "chat" or tx.row("SELECT id FROM runs WHERE id = ?", run_id):
            run_id = new_run_id()
        tx.run(
            "INSERT INTO runs (id, session, agent, trigger, parent_run, state, first_seq, stop_reason, started_at)"
            " VALUES (?, ?, ?, ?, ?, 'running', ?, ?, ?)",
            *(run_id, str(key), key.agent, first.trigger, first.parent_run, session.next_seq, stop, now),
        )
        _assign(tx, run_id, [first])
        more = [] if stop else _joining(tx, key, session.settings, first, collects)
        _assign(tx, run_id, more)
        return Claim(session, epoch, run_id, [first, *more], session.next_seq, now, 0, False, stop, {}, Usage())

    async def joining(self, claim: Claim, steers: Joins) -> list[Input]:
        """The inputs at the head of the queue that may join the run. `append` is what takes them."""
        key = claim.session.key
        first = claim.inputs[0]
        return await self._db.transact(lambda tx: _joining(tx, key, settings_of(tx, key), first, steers))

    async def attempt(self, claim: Claim) -> None:
        """Count a try before making it, since a crash cannot count itself."""
        await self._update_run(claim, "state = 'running', wake_at = NULL, attempts = attempts + 1")

    async def release(self, claim: Claim, wake_at: float | None = None) -> None:
        """Leave the run open on purpose: suspended until `wake_at`, or for the next start-up."""
        state = "waiting" if wake_at else "running"
        await self._update_run(claim, "state = ?, wake_at = ?, attempts = 0", state, wake_at)

    async def _update_run(self, claim: Claim, changes: str, *params: Param) -> None:
        saved = _saved(claim)

        def work(tx: Tx) -> None:
            self._fence(tx, claim)
            # A stop can interrupt the wait for `finish`, whose commit still goes through.
            sql = f"UPDATE runs SET record = ?, usage = ?, {changes} WHERE id = ? AND ended_at IS NULL"
            tx.run(sql, *saved, *params, claim.run_id)

        await self._db.transact(work)

    async def new_transcript(self, claim: Claim) -> None:
        transcript_id = str(uuid.uuid4())
        changes = ", transcript_id = ?, window_start = next_seq"
        await self._db.transact(lambda tx: self._fence(tx, claim, changes, transcript_id))
        claim.session = replace(claim.session, transcript_id=transcript_id)

    async def append(
        self,
        claim: Claim,
        entries: Sequence[Entry],
        *,
        joined: Sequence[Input] = (),
        left: Sequence[Input] = (),
        window_start: int | None = None,
        progress: bool = False,
    ) -> list[StoredEntry]:
        """`joined` come from the queue into the run, and `left` go back from the run to the head of the queue."""
        session = claim.session
        saved = _saved(claim)
        items = self._placed(claim, entries)
        next_seq = session.next_seq + len(items)

        def work(tx: Tx) -> list[StoredEntry]:
            self._fence(tx, claim, ", next_seq = ?, window_start = COALESCE(?, window_start)", next_seq, window_start)
            _assign(tx, claim.run_id, joined)
            _requeue(tx, claim.run_id, left)
            attempts = ", attempts = 1" if progress else ""
            tx.run(f"UPDATE runs SET record = ?, usage = ?{attempts} WHERE id = ?", *saved, claim.run_id)
            return [replace(item, size=insert_entry(tx, session.key, item)) for item in items]

        may_wait = entries and not joined and all(map(_is_only_talk, entries))
        stored = await self._db.transact(work, flush=not may_wait)
        claim.session = replace(session, next_seq=next_seq)
        claim.held = ()
        claim.inputs[len(claim.inputs) - len(left) :] = joined
        return stored

    def hold(self, claim: Claim, entry: UserMessage | AssistantMessage) -> StoredEntry:
        """Append without a commit. A crash may lose the entry, so the run must be able to make it again."""
        item = replace(self._placed(claim, [entry])[0], size=len(encode(entry)))
        claim.held += (item,)
        claim.session = replace(claim.session, next_seq=item.seq + 1)
        return item

    async def store_held(self, claim: Claim) -> None:
        """So that others see it sooner. If this fails, the next commit does it, or fails in the same way."""
        await self._db.post(lambda tx: self._fence(tx, claim), lambda error: None)

    def _placed(self, claim: Claim, entries: Sequence[Entry]) -> list[StoredEntry]:
        session = claim.session
        facts = (session.transcript_id, claim.run_id, claim.inputs[0].authority.audience, self._clock.now())
        return [StoredEntry(session.next_seq + i, entry, *facts) for i, entry in enumerate(entries)]

    async def finish(
        self,
        claim: Claim,
        outcome: Outcome,
        reply: Outgoing | None,
        *,
        forget: bool,
        to_settle: Collection[str],
        to: Destination | None = None,
    ) -> bool:
        """The last commit: the outcome, the reply in the outbox, the inputs marked answered. True if more wait.

        `to` takes the place of the input's destination, for this reply alone.
        """
        last = claim.inputs[-1]
        saved = _saved(claim)
        now = self._clock.now()
        by_person = last.trigger == "chat"
        destination = encode(last.destination) if by_person and last.destination else None

        def work(tx: Tx) -> bool:
            activity = ", active_at = COALESCE(?, active_at), last_destination = COALESCE(?, last_destination)"
            self._fence(tx, claim, activity, now if by_person else None, destination)
            tx.run(
                "UPDATE runs SET record = ?, usage = ?, state = ?, outcome = ?, ended_at = ?, wake_at = NULL"
                " WHERE id = ?",
                *(*saved, outcome.status, encode(outcome), now, claim.run_id),
            )
            state = "settling" if last.trigger in to_settle else "done"
            tx.run("UPDATE inbox SET state = ? WHERE run_id = ?", state, claim.run_id)
            if forget:
                tx.run(
                    "UPDATE entries SET hidden = 1 WHERE session = ? AND seq >= ? AND body NOT LIKE ?",
                    *(str(last.session), claim.first_seq, LIKE_A_SUMMARY),
                )
            if reply and last.destination:
                insert_delivery(tx, f"reply:{claim.run_id}", to or last.destination, reply, claim.run_id, now)
            return bool(pending_inputs(tx, last.session, 1))

        return await self._db.transact(work)

    def _fence(self, tx: Tx, claim: Claim, changes: str = "", *params: Param) -> None:
        key = claim.session.key
        lock_session(tx, key)
        unstored = "UPDATE sessions SET next_seq = next_seq + 1 WHERE key = ? AND epoch = ? AND next_seq = ?"
        for item in claim.held:
            if tx.run(unstored, str(key), claim.epoch, item.seq):
                insert_entry(tx, key, item)
        sql = f"UPDATE sessions SET updated_at = ?{changes} WHERE key = ? AND epoch = ?"
        if not tx.run(sql, self._clock.now(), *params, str(key), claim.epoch):
            raise StaleClaimError(str(key))


def _is_only_talk(entry: Entry) -> bool:
    """Nothing has been done or delivered on it yet, so after a power cut the run can make it again from its input."""
    return isinstance(entry, UserMessage) or (isinstance(entry, AssistantMessage) and not entry.calls)


def _saved(claim: Claim) -> tuple[str, str]:
    if claim.working_since is not None:
        claim.record[WORKED] = round(time.monotonic() - claim.working_since, 3)
    return dumps(claim.record), encode(claim.usage)


def _assign(tx: Tx, run_id: str, inputs: Sequence[Input]) -> None:
    for input in inputs:
        tx.run("UPDATE inbox SET state = 'running', run_id = ? WHERE source_id = ?", run_id, input.source_id)


def _requeue(tx: Tx, run_id: str, inputs: Sequence[Input]) -> None:
    stopped = "SELECT 'cancelled' FROM runs WHERE id = ? AND stop_reason = 'stopped'"  # a /stop meant them too
    for input in inputs:
        sql = f"UPDATE inbox SET state = 'pending', run_id = NULL, cancelled = ({stopped}) WHERE source_id = ?"
        tx.run(sql, run_id, input.source_id)


def _joining(tx: Tx, key: SessionKey, settings: Json, first: Input, joins: Joins) -> list[Input]:
    taken: list[Input] = []
    for limit in (1, MAX_BATCH):  # most often the very next input does not join, and the rest need not be read
        for input, cancelled in pending_inputs(tx, key, limit)[len(taken) :]:
            if cancelled or not joins(settings, first, input):
                return taken
            taken.append(input)
        if not taken:
            break
    return taken
