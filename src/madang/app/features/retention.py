"""Daily, deletes old records, old conversations if `pruneAfter` is set, and what deleted conversations leave behind."""

import asyncio
import logging
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from madang.app.features.memory import conversations_of
from madang.app.parts import Parts
from madang.core.codec import short_hash
from madang.core.errors import StorageError
from madang.memory.scope import INDEX_FOLDER
from madang.store import attachments
from madang.system.tasks import Background

log = logging.getLogger(__name__)
_FIRST_SECONDS = 900
_EVERY_SECONDS = 86400
_SENT_COPY_SECONDS = 30 * 86400
_ARRIVAL_SECONDS = 3600  # a file is saved before the message that names it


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
                await _remove_files(parts)
                await _erase_from_indexes(parts)

    async def tidy() -> None:
        while True:
            await _remove_files(parts)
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


async def _remove_files(parts: Parts) -> None:
    """The attachments of deleted conversations, and old copies of files that were delivered."""
    media = parts.config.current.home.path / "media"
    if not (places := await asyncio.to_thread(lambda: {path.name for path in media.glob("*")})):
        return
    db = parts.store.db
    now = parts.clock.now()
    with suppress(StorageError):  # tomorrow will do
        for session in await attachments.sessions_with_deletions(db):
            name = short_hash(session, 24)
            if own := places & {name, f"uploads-{name}"}:
                needed = await attachments.named_in_session(db, session)
                for place in own:
                    await asyncio.to_thread(_remove, media / place, "*", needed, now - _ARRIVAL_SECONDS)
        unsent = await attachments.named_in_outbox(db)
        await asyncio.to_thread(_remove, media / "outgoing", "*", unsent, now - _SENT_COPY_SECONDS)
        await asyncio.to_thread(_remove, media, "context-*.png", set(), now - _SENT_COPY_SECONDS)


def _remove(folder: Path, pattern: str, needed: set[str], before: float) -> None:
    for path in list(folder.glob(pattern)):
        with suppress(OSError):  # another process is at it too
            if path.name not in needed and path.lstat().st_mtime < before:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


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
