"""What work that outlived its turn has for a session's client. A chat gets the same through the outbox."""

from dataclasses import dataclass

from madang.core.identity import SessionKey
from madang.core.messages import AssistantMessage, UserMessage, text_of
from madang.store import Store, commands
from madang.store.database import Queries, Tx, transaction
from madang.store.delegations import REPORT
from madang.store.records import all_records, get_record
from madang.store.runs import StoredRun, inputs_of

TRIGGERS = (commands.TRIGGER, REPORT)
_SEEN = "replies_seen"
_SEEN_KEPT_SECONDS = 400 * 86400
_RECENT_RUNS = 100


@dataclass(frozen=True, slots=True)
class OpenWork:
    """What may still bring a session a reply."""

    commands: int
    tasks: int  # sub-agents and handoffs
    inputs: int  # queued or being answered, reports included

    def __bool__(self) -> bool:
        return bool(self.commands or self.tasks or self.inputs)


class LaterReplies(Queries):
    """The answers to a session's reports from commands, sub-agents and handoffs, and how far a client has read."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.db)
        self._store = store

    @transaction
    def seen_until(self, tx: Tx, session: SessionKey) -> float:
        return _seen_until(tx, session)

    async def unseen(self, session: SessionKey, after: float | None = None) -> list[StoredRun]:
        """Oldest first. `after` stands in for the stored mark, so that each of two open clients gets them all."""
        latest = "SELECT id, trigger, ended_at FROM runs WHERE session = ? ORDER BY n DESC LIMIT ?"
        reports = f"SELECT id FROM ({latest}) latest WHERE trigger IN (?, ?) AND ended_at > ?"
        sql = f"SELECT * FROM runs WHERE id IN ({reports}) ORDER BY n"

        def read(tx: Tx) -> list[StoredRun]:
            since = _seen_until(tx, session) if after is None else after
            runs = map(StoredRun.of, tx.rows(sql, str(session), _RECENT_RUNS, *TRIGGERS, since))
            spoken = (run for run in runs if run.outcome and run.outcome.text and not run.outcome.silent)
            return [run for run in spoken if any(input.for_client for input in inputs_of(tx, run.id))]

        return await self._db.transact(read, flush=False)  # or a turn's write in the same commit would be flushed

    async def mark_seen(self, run: StoredRun) -> None:
        """That reply, and all before it."""
        await self._store.records.update(
            _SEEN,
            str(run.session),
            lambda old: {"at": max((old or {}).get("at", 0), run.ended_at)},
            keep=_SEEN_KEPT_SECONDS,
        )

    async def take(self, session: SessionKey) -> list[str]:
        """The text of each unseen reply, which now counts as seen."""
        runs = await self.unseen(session)
        if runs:
            await self.mark_seen(runs[-1])
        return [run.outcome.text for run in runs if run.outcome]

    async def recalled(self, session: SessionKey) -> list[UserMessage | AssistantMessage]:
        """The conversation for a client that opens it, without the replies that are about to be sent to it."""
        window = await self._store.sessions.window(session)
        coming = {run.id for run in await self.unseen(session)}
        entries = (item.entry for item in window if item.run_id not in coming)
        return [it for it in entries if isinstance(it, UserMessage | AssistantMessage) and text_of(it.content)]

    @transaction
    def open_work(self, tx: Tx, session: SessionKey) -> OpenWork:
        tx.snapshot()
        key = str(session)
        tasks = tx.rows("SELECT id FROM delegations WHERE requester = ? AND ended_at IS NULL", key)
        inputs = tx.rows("SELECT id FROM inbox WHERE session = ? AND state <> 'done'", key)
        running = [it for it in all_records(tx, commands.KIND).values() if it["session"] == key]
        return OpenWork(len(running), len(tasks), len(inputs))


def _seen_until(tx: Tx, session: SessionKey) -> float:
    return float((get_record(tx, _SEEN, str(session)) or {}).get("at", 0))
