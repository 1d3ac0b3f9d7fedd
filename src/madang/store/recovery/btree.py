"""Reads rows straight from the pages of a SQLite file, as https://sqlite.org/fileformat2.html lays them out.

SQL stops at the first bad page of a table, and cannot reach the leaves below a bad interior page.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

Value = str | int | float | None
Record = tuple[int, list[Value]]  # the rowid, and the columns
_INTERIOR = 5
_LEAF = 13
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_MALFORMED = (ValueError, IndexError, struct.error)


class PageReader:
    """The table pages of a file that nobody is writing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.seek(0)
        header = file.read(100).ljust(100, b"\0")
        known = header.startswith(b"SQLite format 3\0")
        size = int.from_bytes(header[16:18])
        self._size = size if known and size.bit_count() == 1 and size >= 512 else 4096
        self._count = file.seek(0, 2) // self._size
        self._visited = self._free_pages(int.from_bytes(header[32:36])) if known else set()

    def leaves(self, root: int) -> tuple[list[int], bool]:
        """The leaf pages of a table in order, and whether every page of its tree could be read."""
        found = []
        waiting = [root]
        whole = True
        while waiting:
            number = waiting.pop()
            try:
                page = self._page(number)
                start = _header_start(number)
                if number in self._visited or page[start] not in (_INTERIOR, _LEAF):
                    raise ValueError
                if page[start] == _LEAF:
                    found.append(number)
                else:
                    places = [*_cells(page, start, 12), start + 8]
                    waiting += [int.from_bytes(page[at : at + 4]) for at in reversed(places)]
                self._visited.add(number)
            except _MALFORMED:
                whole = False
        return found, whole

    def orphans(self) -> Iterator[int]:
        """Leaves that no call of `leaves` has reached. Free pages, which hold deleted rows, are not among them."""
        return (n for n in range(2, self._count + 1) if n not in self._visited and self._page(n)[0] == _LEAF)

    def records(self, leaf: int) -> list[Record | None]:
        """None stands for a row that cannot be read."""
        page = self._page(leaf)
        try:
            return [self._record(page, at) for at in _cells(page, _header_start(leaf), 8)]
        except _MALFORMED:
            return [None]

    def _record(self, page: bytes, at: int) -> Record | None:
        with suppress(*_MALFORMED):
            size, at = _varint(page, at)
            rowid, at = _varint(page, at)
            return rowid, _columns(self._payload(page, at, size))
        return None

    def _payload(self, page: bytes, at: int, size: int) -> bytes:
        most = self._size - 35
        if size <= most:
            return page[at : at + size]
        least = (self._size - 12) * 32 // 255 - 23
        local = least + (size - least) % (self._size - 4)
        local = local if local <= most else least
        payload = bytearray(page[at : at + local])
        link = page[at + local : at + local + 4]
        followed = set()
        while len(payload) < size:
            if link in followed:
                raise ValueError
            followed.add(link)
            overflow = self._page(int.from_bytes(link))
            link = overflow[:4]
            payload += overflow[4:]
        return bytes(payload[:size])

    def _free_pages(self, trunk: int) -> set[int]:
        free: set[int] = set()
        with suppress(*_MALFORMED):
            while trunk and trunk not in free:
                free.add(trunk)
                page = self._page(trunk)
                trunk, count = struct.unpack_from(">II", page)
                free.update(struct.unpack_from(f">{count}I", page, 8))
        return free

    def _page(self, number: int) -> bytes:
        if not 1 <= number <= self._count:
            raise ValueError
        self._file.seek((number - 1) * self._size)
        return self._file.read(self._size)


def _header_start(number: int) -> int:
    return 100 if number == 1 else 0


def _cells(page: bytes, start: int, header_bytes: int) -> tuple[int, ...]:
    count = int.from_bytes(page[start + 3 : start + 5])
    return struct.unpack_from(f">{count}H", page, start + header_bytes)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where the next thing starts."""
    value = 0
    for position in range(at, at + 8):
        value = value << 7 | data[position] & 0x7F
        if data[position] < 0x80:
            return value, position + 1
    return value << 8 | data[at + 8], at + 9


def _columns(payload: bytes) -> list[Value]:
    header_end, at = _varint(payload, 0)
    body = header_end
    values: list[Value] = []
    while at < header_end:
        kind, at = _varint(payload, at)
        size = 0
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
        elif kind in _INTEGER_BYTES:
            size = _INTEGER_BYTES[kind]
            values.append(int.from_bytes(payload[body : body + size], signed=True))
        elif kind == 7:
            size = 8
            values.append(struct.unpack_from(">d", payload, body)[0])
        elif kind >= 13 and kind % 2:
            size = (kind - 13) // 2
            values.append(payload[body : body + size].decode())
        else:  # Madang stores no blobs
            raise ValueError
        body += size
    if body != len(payload) or not values:
        raise ValueError
    return values
