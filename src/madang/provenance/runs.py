"""The outside text that a run had in its context, which whatever passes the run's result on must pass on too."""

from collections.abc import Iterable
from dataclasses import asdict

from madang.core.codec import Json
from madang.core.errors import NotFoundError
from madang.core.provenance import Source, distinct, retold
from madang.provenance.marks import of_entry, of_input
from madang.store import Store
from madang.store.history import OUTSIDE_TEXT, History

_ENTRIES_OF_A_RUN = 500


def note_sources(record: Json, sources: Iterable[Source]) -> None:
    """Adds to the run's record, which outlasts a summary and is stored with each commit."""
    record[OUTSIDE_TEXT] = [asdict(source) for source in distinct((*recorded_sources(record), *sources))]


def recorded_sources(record: Json) -> tuple[Source, ...]:
    return tuple(Source(**fields) for fields in record.get(OUTSIDE_TEXT, ()))


async def sources_of_run(store: Store, run_id: str | None) -> tuple[Source, ...]:
    """As retold by that run. None for one that is not stored."""
    try:
        run = await store.runs.find(run_id) if run_id else None
    except NotFoundError:
        return ()
    if not run or OUTSIDE_TEXT in run.record:
        return retold(recorded_sources(run.record)) if run else ()
    recent = await History(store.db).latest(run.session, _ENTRIES_OF_A_RUN)  # an earlier release recorded nothing
    marks = [of_entry(item.entry) for item in recent if item.run_id == run.id]
    marks += map(of_input, await store.runs.inputs(run.id))
    return retold(source for mark in marks for source in mark.sources)
