"""Daily, deletes old records, old conversations if `pruneAfter` is set, and what deleted conversations leave behind."""

import asyncio
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from madang.config.snapshot import Config
from madang.core.codec import short_hash
from madang.core.errors import StorageError
from madang.memory.conversations import Conversations
from madang.memory.scope import INDEX_FOLDER
from madang.permissions.shell.default_sandbox import KEPT_DAYS
from madang.runtime.services import Services
from madang.store import attachments
from madang.store.retention import prune

log = logging.getLogger(__name__)
_FIRST_SECONDS = 900
_EVERY_SECONDS = 86400
_SENT_COPY_SECONDS = 30 * 86400
_ARRIVAL_SECONDS = 3600  # a file is saved before the message that names it


class Retention:
    """Two daily chores."""

    def __init__(self, services: Services, conversations: Conversations) -> None:
        self._services = services
        self._conversations = conversations
        self._reloaded = asyncio.Event()
        services.config.listen(lambda _: self._reloaded.set())

    async def prune_conversations(self) -> None:
        services = self._services
        delay = _FIRST_SECONDS
        while True:
            while not services.config.current.session.maintenance.seconds:
                await self._reloaded.wait()
                self._reloaded.clear()
            await services.clock.sleep_until(services.clock.now() + delay)
            delay = _EVERY_SECONDS
            if seconds := services.config.current.session.maintenance.seconds:
                try:
                    if removed := await prune(services.store.db, services.clock.now(), seconds):
                        log.info("session.maintenance.pruneAfter deleted %s", dict(removed))
                except StorageError as error:
                    log.warning("Old conversations were not deleted, and will be tried again in a day. %s", error)
                await _remove_files(services)
                await _erase_from_indexes(services.config.current, self._conversations)

    async def tidy(self) -> None:
        services = self._services
        while True:
            await _remove_files(services)
            sandboxes = services.config.current.home.path / "sandboxes"
            for pattern in ("tmp-*", "held/*"):
                await asyncio.to_thread(_remove, sandboxes, pattern, set(), services.clock.now() - KEPT_DAYS * 86400)
            with suppress(StorageError):  # tomorrow will do
                await services.store.records.prune()
            # What cron.sessionRetention or an import deleted.
            await _erase_from_indexes(services.config.current, self._conversations)
            await asyncio.sleep(_EVERY_SECONDS)


async def _remove_files(services: Services) -> None:
    """The attachments of deleted conversations, and old copies of files that were delivered."""
    media = services.config.current.home.path / "media"
    if not (places := await asyncio.to_thread(lambda: {path.name for path in media.glob("*")})):
        return
    db = services.store.db
    now = services.clock.now()
    with suppress(StorageError):  # tomorrow will do
        for session in await attachments.sessions_with_deletions(db):
            name = short_hash(session, 24)
            if own := places & {name, f"uploads-{name}", f"results-{name}"}:
                needed = await attachments.named_in_session(db, session)
                for place in own:
                    pattern = "*/*" if place.startswith("results-") else "*"
                    await asyncio.to_thread(_remove, media / place, pattern, needed, now - _ARRIVAL_SECONDS)
        unsent = await attachments.named_in_outbox(db)
        await asyncio.to_thread(_remove, media / "outgoing", "*", unsent, now - _SENT_COPY_SECONDS)
        await asyncio.to_thread(_remove, media, "context-*.png", set(), now - _SENT_COPY_SECONDS)


def _remove(folder: Path, pattern: str, needed: set[str], before: float) -> None:
    for path in list(folder.glob(pattern)):
        with suppress(OSError):  # another process is at it too
            if path.name not in needed and path.lstat().st_mtime < before:
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


async def _erase_from_indexes(config: Config, conversations: Conversations) -> None:
    for path in await asyncio.to_thread(list, (config.home.path / INDEX_FOLDER).glob("*.sessions.*.sqlite")):
        try:
            await conversations.erase_deleted(config, path.name.partition(".")[0])
        except (StorageError, OSError) as error:
            log.warning("%s may still hold deleted conversations, and will be tried again in a day. %s", path, error)
