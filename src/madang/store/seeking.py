"""Ways to ask that let the database jump through an index, where the obvious SQL would read all of it."""

from collections.abc import Iterator

from madang.store.database import Param, Tx

AFTER_ANY_TEXT = "\U0010ffff"  # what starts with P lies from P up to P + this


def distinct(tx: Tx, column: str, table: str, where: str = "1 = 1", *params: Param) -> Iterator[str]:
    """`SELECT DISTINCT` of a text column that leads an index, for one look-up a value. It leaves out ""."""
    sql = f"SELECT {column} FROM {table} WHERE {where} AND {column} > ? ORDER BY {column} LIMIT 1"
    last = ""
    while row := tx.row(sql, *params, last):
        last = row[column]
        yield last
