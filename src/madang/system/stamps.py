"""Telling whether a file or folder has changed, without reading it."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

Stamp = tuple[int, ...]
ABSENT: Stamp = ()
TOO_FRESH: Stamp = (0,)
# A second write in one tick of the file system's clock leaves the same stamp. Some clocks count whole seconds.
_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000


def stamp_of(path: str | Path) -> Stamp:
    """Changes with every write, rename or chmod, even if the time of modification is set back."""
    try:
        info = os.stat(path)  # noqa: PTH116 - a thousand of these can run in a turn
    except (OSError, ValueError):
        return ABSENT
    return info.st_ctime_ns, info.st_mtime_ns, info.st_size, info.st_ino


def settled_stamp(path: str | Path) -> Stamp:
    """A stamp to remember, taken before the file is read. One that is too fresh to trust will match no later one."""
    if not (stamp := stamp_of(path)):
        return ABSENT
    tick = _TICK_NS if stamp[0] % 1_000_000_000 else _COARSE_TICK_NS
    return TOO_FRESH if abs(time.time_ns() - stamp[0]) < tick else stamp


def unchanged(stamps: Mapping[str, Stamp] | Mapping[Path, Stamp]) -> bool:
    return list(map(stamp_of, stamps)) == list(stamps.values())
