"""What the store is built on: transactions over SQL that SQLite 3.40 and PostgreSQL 14 both accept."""

from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from madang.core.clock import Clock

T = TypeVar("T")
P = ParamSpec("P")
Q = TypeVar("Q", bound="Queries")
Row = dict[str, Any]
Param = str | int | float | None
AFTER_ANY_TEXT = "\U0010ffff"  # what starts with P lies from P up to P + this


class Tx(Protocol):
    """One transaction. Placeholders are `?`; flags are stored as 0 and 1."""

    def rows(self, sql: str, *params: Param) -> list[Row]: ...

    def row(self, sql: str, *params: Param) -> Row | None:
        return next(iter(self.rows(sql, *params)), None)

    def run(self, sql: str, *params: Param) -> int:
        """Returns how many rows changed."""

    def lock(self, name: str) -> None:
        """Until this transaction ends, others that lock the same name wait. Take it before a read-then-write."""

    def snapshot(self) -> None:
        """Call it first, in work that only reads, to have all its reads see one moment."""


class Database(Protocol):
    """Runs transactions. `rows`, `row` and `run` make one of a single statement."""

    dialect: str

    async def transact(self, work: Callable[[Tx], T], *, flush: bool = True) -> T:
        """Run `work` off the event loop, atomically. It is on disk when this returns. Raises StorageError.

        Without `flush` it outlives the process, but may outlive a power cut only once a later write is flushed.
        """

    async def post(self, work: Callable[[Tx], None], failed: Callable[[BaseException], None]) -> None:
        """An unflushed write that comes before any later one, but may not be made yet when this returns."""

    async def close(self) -> None: ...

    async def rows(self, sql: str, *params: Param) -> list[Row]:
        return await self.transact(lambda tx: tx.rows(sql, *params))

    async def row(self, sql: str, *params: Param) -> Row | None:
        return await self.transact(lambda tx: tx.row(sql, *params))

    async def run(self, sql: str, *params: Param) -> int:
        return await self.transact(lambda tx: tx.run(sql, *params))


class Queries:
    """The base of each class that reads or writes some of the tables."""

    def __init__(self, db: Database) -> None:
        self._db = db


class TimedQueries(Queries):
    """Queries that also need the time."""

    def __init__(self, db: Database, clock: Clock) -> None:
        super().__init__(db)
        self._clock = clock


def transaction(work: Callable[Concatenate[Q, Tx, P], T]) -> Callable[Concatenate[Q, P], Coroutine[Any, Any, T]]:
    """Makes the method one transaction, which runs off the event loop. Callers await it, and leave out `tx`."""

    async def run(self: Q, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._db.transact(lambda tx: work(self, tx, *args, **kwargs))

    return run


def marks(values: Sequence[object]) -> str:
    """Placeholders for `IN (...)`."""
    return ",".join("?" * len(values))


def distinct(tx: Tx, column: str, table: str, where: str = "1 = 1", *params: Param) -> Iterator[str]:
    """The values, apart from "", of a text column that leads an index. `SELECT DISTINCT` would read all of it."""
    sql = f"SELECT {column} FROM {table} WHERE {where} AND {column} > ? ORDER BY {column} LIMIT 1"
    last = ""
    while row := tx.row(sql, *params, last):
        last = row[column]
        yield last
