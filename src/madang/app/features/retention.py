"""Daily, deletes old attachments and records, and old conversations if `session.maintenance.pruneAfter` is set."""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from madang.app.features.memory import conversations_of
from madang.app.parts import Parts
from madang.core.errors import StorageError
from madang.memory.shelves import INDEX_FOLDER
from madang.system.tasks import Background

log = logging.getLogger(__name__)
_FIRST_SECONDS, _EVERY_SECONDS = 900, 86400
_MEDIA_SECONDS = 30 * 86400


def install(parts: Parts) -> None:
    reloaded = asyncio.Event()
    parts.config.listen(lambda *_: reloaded.set())

    def limit() -> float | None:
        return parts.config.current.session.maintenance.seconds

    async def daily() -> None:
        delay = _FIRST_SECONDS
        while True:
            while not limit():
                await reloaded.wait()
                reloaded.clear()
            await parts.clock.sleep_until(parts.clock.now() + delay)
            delay = _EVERY_SECONDS
            if seconds := limit():
                await _prune(parts, seconds)
                await _erase_from_indexes(parts)

    async def tidy() -> None:
        media = parts.config.current.home.path / "media"
        while True:
            await asyncio.to_thread(_remove_older, media, parts.clock.now() - _MEDIA_SECONDS)
            with suppress(StorageError):  # tomorrow will do
                await parts.store.records.prune()
            await _erase_from_indexes(parts)  # what cron.sessionRetention or an import deleted
            await asyncio.sleep(_EVERY_SECONDS)

    @asynccontextmanager
    async def pruning() -> AsyncIterator[None]:
        async with Background() as tasks:
            tasks.start(daily(), "retention")
            tasks.start(tidy(), "old attachments and records")
            yield

    parts.services["retention"] = pruning


def _remove_older(media: Path, before: float) -> None:
    """Each file from a chat or the dashboard has a folder of its own, in its session's."""
    with suppress(OSError):  # another process is at it too
        for place in list(media.iterdir()):
            is_old = place.lstat().st_mtime < before
            for folder in place.glob("*"):
                if folder.lstat().st_mtime < before:
                    shutil.rmtree(folder, ignore_errors=True)
            if is_old:
                with suppress(OSError):  # a folder that is not empty, or a file that is not ours
                    place.unlink() if place.match("context-*.png") else place.rmdir()


async def _prune(parts: Parts, seconds: float) -> None:
    from madang.store.retention import prune

    try:
        if removed := await prune(parts.store.db, parts.clock.now(), seconds):
            log.info("session.maintenance.pruneAfter deleted %s", dict(removed))
    except StorageError as error:
        log.warning("Old conversations were not deleted, and will be tried again in a day. %s", error)


async def _erase_from_indexes(parts: Parts) -> None:
    config = parts.config.current
    for path in await asyncio.to_thread(list, (config.home.path / INDEX_FOLDER).glob("*.sessions.*.sqlite")):
        try:
            await parts.shared(conversations_of).erase_deleted(config, path.name.partition(".")[0])
        except (StorageError, OSError) as error:
            log.warning("%s may still hold deleted conversations, and will be tried again in a day. %s", path, error)
