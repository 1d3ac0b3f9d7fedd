"""Keeps the record within its age and size."""

import asyncio
from contextlib import suppress
from pathlib import Path

from madang.config.schema.undo import UndoSettings
from madang.store.changes import ChangeLog
from madang.system.locks import locked
from madang.undo.trees import LISTING, read_listing
from madang.undo.versions import Version, VersionStore

_ARRIVAL_SECONDS = 300  # a content is kept before the listing or the change that names it


async def trim(versions: VersionStore, log: ChangeLog, settings: UndoSettings, now: float) -> None:
    before = now - settings.keep_days * 86400
    await log.prune(before)
    await asyncio.to_thread(_sweep, versions, await log.versions(), settings.max_megabytes << 20, before, now)


def _sweep(versions: VersionStore, logged: list[str], room: int, before: float, now: float) -> None:
    """The room goes to the areas in use, and then to the newest changes. A change outlasts its contents."""
    found = {path.name: (path, info) for path in versions.folder.glob("*/*") if (info := _facts(path))}
    sizes = {digest: size for digest, (_, (size, _)) in found.items()}
    kept: set[str] = set()
    named = dict.fromkeys(Version.parse(version).digest for version in logged)
    free = room
    for folder in sorted(versions.root.glob("trees/*"), key=lambda folder: -folder.stat().st_mtime):
        with locked(folder):
            digests = {Version.parse(listed[0]).digest for listed in (read_listing(folder) or {}).values()}
            named |= dict.fromkeys(digests)
            size = sum(sizes.get(digest, 0) for digest in digests - kept) + (_facts(folder / LISTING) or (0,))[0]
            if any(folder.glob("*.watch")) or (free - size >= room // 4 and folder.stat().st_mtime > before):
                kept |= digests
                free -= size
            else:
                (folder / LISTING).unlink(missing_ok=True)
    for digest in (Version.parse(version).digest for version in logged):
        if digest in sizes and digest not in kept and (free := free - sizes[digest]) >= 0:
            kept.add(digest)
    for digest in found.keys() - kept:
        path = found[digest][0]
        if (facts := _facts(path)) and facts[1] < (now if digest in named else now - _ARRIVAL_SECONDS):
            path.unlink(missing_ok=True)


def _facts(path: Path) -> tuple[int, float] | None:
    """The room that it takes, and when it was last wanted."""
    with suppress(FileNotFoundError):
        info = path.stat()
        return max(info.st_size, info.st_blocks * 512), info.st_mtime
    return None
