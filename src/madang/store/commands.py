"""Shell commands whose result is still owed to a session. They are stored so that a restart can say what it ended."""

from collections.abc import Collection

from madang.core.codec import decode, encode
from madang.core.runs import Input
from madang.store.database import TimedQueries, Tx, transaction
from madang.store.delegations import WORKS_ON, Delegations
from madang.store.inbox import insert_input
from madang.store.records import all_records, put_record

KIND = "running_command"
TRIGGER = "exec"
_KEPT_SECONDS = 7 * 86400  # in a cluster, nobody can tell that a worker died with its commands


class RunningCommands(TimedQueries):
    """Each command is kept with the report that its session gets if the gateway stops first."""

    async def requester(self, cause: Input) -> Input | None:
        """The input whose sender is told of a command's end. Delegated work may be over by then, so it is passed up."""
        delegations = Delegations(self._db, self._clock)
        while not (cause.destination or cause.for_client):
            found = await delegations.get(cause.data[WORKS_ON]) if WORKS_ON in cause.data else None
            if not found or not found.report.data["wanted"] or not found.report.uses_model:
                return None
            cause = found.report
        return cause

    async def add(self, id: str, if_lost: Input) -> None:
        value = {"session": str(if_lost.session), "report": encode(if_lost)}
        await self._db.transact(lambda tx: put_record(tx, KIND, id, value, self._clock.now() + _KEPT_SECONDS))

    async def remove(self, id: str) -> None:
        await self._db.transact(lambda tx: put_record(tx, KIND, id, None))

    @transaction
    def report_lost(self, tx: Tx, ids: Collection[str] | None = None) -> None:
        """Queue the reports of these commands, or of all."""
        for id, value in all_records(tx, KIND).items():
            if ids is None or id in ids:
                insert_input(tx, decode(Input, value["report"]), self._clock.now())
                put_record(tx, KIND, id, None)
