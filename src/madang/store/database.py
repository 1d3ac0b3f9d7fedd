"""The seam under the store: transactions over SQL that SQLite 3.40 and PostgreSQL 14 both accept."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Row = dict[str, Any]
Param = str | int | float | None


class Tx(Protocol):
    """One transaction. Placeholders are `?`; flags are stored as 0 and 1."""

    def rows(self, sql: str, *params: Param) -> list[Row]: ...

    def row(self, sql: str, *params: Param) -> Row | None: ...

    def run(self, sql: str, *params: Param) -> int:
        """Returns how many rows changed."""

    def lock(self, name: str) -> None:
        """Until this transaction ends, others that lock the same name wait. Take it before a read-then-write."""

    def snapshot(self) -> None:
        """Call it first, in work that only reads, to have all its reads see one moment."""


class Database(Protocol):
    """Runs transactions."""

    dialect: str

    async def transact(self, work: Callable[[Tx], T], *, flush: bool = True) -> T:
        """Run `work` off the event loop, atomically. It is on disk when this returns. Raises StorageError.

        Without `flush` it outlives the process, but may outlive a power cut only once a later write is flushed.
        """

    async def post(self, work: Callable[[Tx], None], failed: Callable[[BaseException], None]) -> None:
        """An unflushed write that comes before any later one, but may not be made yet when this returns."""

    async def close(self) -> None: ...


def marks(values: Sequence[object]) -> str:
    """Placeholders for `IN (...)`."""
    return ",".join("?" * len(values))
