"""What recent runs used, and for whom. The ledger of an earlier release does not say who asked."""

from collections.abc import AsyncIterator

from madang.core.codec import decode
from madang.core.messages import Usage
from madang.core.runs import Input
from madang.store.database import Database

_PAGE = 50
_MOST_RUNS = 50_000


async def recent_usage(db: Database, since: float) -> AsyncIterator[tuple[float, Input, Usage]]:
    """Each run's start, first input and usage, newest first."""
    sql = (
        "SELECT n, started_at, usage, (SELECT body FROM inbox WHERE run_id = runs.id ORDER BY id LIMIT 1) AS body"
        " FROM runs WHERE n < ? ORDER BY n DESC LIMIT ?"
    )
    before = 2**62
    for _ in range(_MOST_RUNS // _PAGE):
        if not (rows := [row for row in await db.rows(sql, before, _PAGE) if row["started_at"] >= since]):
            return
        before = rows[-1]["n"]
        for row in rows:
            if row["body"] and (usage := decode(Usage, row["usage"])).total:
                yield row["started_at"], decode(Input, row["body"]), usage
