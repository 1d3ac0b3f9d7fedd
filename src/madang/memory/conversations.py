"""Past conversations as memory: searching them, and the note that one leaves when it ends."""

import asyncio
import json
import sqlite3
from bisect import bisect_left
from collections.abc import Collection, Coroutine, Iterator, Sequence
from datetime import datetime, tzinfo
from typing import Any, TypeVar

from madang.config.snapshot import Config
from madang.core.clock import Clock
from madang.core.codec import storable
from madang.core.delivery import is_silent
from madang.core.errors import StorageError
from madang.core.messages import AssistantMessage, Entry, UserMessage, text_of
from madang.memory.index import Listing, View, refreshed
from madang.memory.notes import OUTSIDE, append_note
from madang.memory.outside import holds_outside_content
from madang.memory.results import Passage, passages
from madang.memory.scoring import ranked
from madang.memory.search import index_of, today
from madang.memory.settings import search_settings
from madang.memory.shelves import Reader
from madang.store.database import Database
from madang.store.pages import Changed, Pages, last_rewrite
from madang.store.sessions import StoredEntry
from madang.system.locks import locked

T = TypeVar("T")
_NOTED_MESSAGES, _NOTED_CHARS = 200, 600
_READ_AHEAD = 20
_PAGE_NAME = "substr(name, 12)"  # a document is named "DATE SESSION #NUMBER"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS bookmarks (shelf TEXT PRIMARY KEY, zone TEXT, bookmark TEXT);
CREATE TABLE IF NOT EXISTS erased (rewrite INTEGER);
CREATE INDEX IF NOT EXISTS documents_by_session ON documents (shelf, {_PAGE_NAME});
"""


async def search_conversations(reader: Reader, pages: Pages, clock: Clock, query: str) -> list[Passage]:
    """Only what was said before this very audience: a team shares its notes, never its conversations."""
    index, loop = index_of(reader, "sessions"), asyncio.get_running_loop()
    budget = search_settings(reader.config, reader.agent_id).query.max_chars

    def look(db: sqlite3.Connection) -> list[Passage]:
        # One at a time, or a search could save its bookmark over the pages of one that had seen less.
        with locked(index.path.with_suffix(".lock")):
            view = _caught_up(db, reader, pages, loop)
        return passages(view, ranked(view, storable(query), today(reader, clock), budget), budget)

    return await asyncio.to_thread(index.use, look)


async def erase_deleted(config: Config, database: Database, agent_id: str) -> None:
    """Takes deleted conversations out of the agent's index, for every audience and from the file's free space too."""
    index, loop = index_of(Reader(config, agent_id), "sessions"), asyncio.get_running_loop()
    if agent_id not in config.agent_ids:  # it searches no more, and would get a new index if it came back
        return await asyncio.to_thread(index.delete)
    rewrite = await last_rewrite(database, agent_id)

    def erase(db: sqlite3.Connection) -> None:
        with locked(index.path.with_suffix(".lock")):
            db.executescript(_SCHEMA)
            if db.execute("SELECT COALESCE(MAX(rewrite), 0) FROM erased").fetchall() == [(rewrite,)]:
                return
            for (audience,) in db.execute("SELECT shelf FROM shelves").fetchall():
                pages = Pages(database, agent_id, audience, except_run="none")
                view = _caught_up(db, Reader(config, agent_id, audience), pages, loop)
                db.execute("COMMIT")
                if view.problems:
                    raise StorageError(view.problems[0])
            # Until its segments are merged, the full-text table keeps a deleted row's words.
            db.executescript("INSERT INTO postings (postings) VALUES ('optimize'); VACUUM;")
            if not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
                db.executescript(f"DELETE FROM erased; INSERT INTO erased VALUES ({rewrite});")

    return await asyncio.to_thread(index.use, erase)


def _caught_up(db: sqlite3.Connection, reader: Reader, pages: Pages, loop: asyncio.AbstractEventLoop) -> View:
    """Indexes what was said or deleted since the bookmark, which is kept in the index and so is lost with it."""
    shelf, zone = reader.audience, reader.config.timezone(reader.agent_id)

    def wait(work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, loop).result(60)

    db.executescript(_SCHEMA)
    saved = db.execute("SELECT bookmark FROM bookmarks WHERE shelf = ? AND zone = ?", (shelf, str(zone))).fetchall()
    changed = wait(pages.changed_since(json.loads(saved[0][0]) if saved else None))
    named = {
        f"{datetime.fromtimestamp(page.started_at, zone):%Y-%m-%d} {page.session} #{page.number + 1}": page
        for page in wait(pages.listed(changed.starts))
    }
    order, texts = sorted(named), dict[str, str]()

    def read(name: str) -> str:
        if name not in texts:  # the index asks in order, so a new one is filled by reading ahead
            at = bisect_left(order, name)
            ahead = order[at : at + (_READ_AHEAD if changed.everything else 1)]
            texts.clear()
            for each, stored in zip(ahead, wait(pages.read([named[each] for each in ahead])), strict=True):
                texts[each] = "\n".join(_dated_lines(stored, zone))
        return texts[name]

    listing = Listing(
        shelf,
        {name: hash((page.count, page.started_at, page.last)) for name, page in named.items()},
        read,
        None if changed.everything else {*_indexed(db, shelf, changed)} - named.keys(),
    )
    view = refreshed(db, [listing])
    if not view.problems:
        db.execute("COMMIT")
        db.execute(
            "INSERT OR REPLACE INTO bookmarks VALUES (?, ?, ?)", (shelf, str(zone), json.dumps(changed.bookmark))
        )
        db.execute("BEGIN")
        db.execute("SELECT 1 FROM shelves").fetchall()  # the snapshot starts here, under the lock
    return view


def _indexed(db: sqlite3.Connection, shelf: str, changed: Changed) -> Iterator[str]:
    """The documents that the index holds for the pages that may have changed."""
    sql = f"SELECT name FROM documents WHERE shelf = ? AND {_PAGE_NAME} BETWEEN ? AND ?"
    for session, first in changed.starts.items():
        for (name,) in db.execute(sql, (shelf, f"{session} #0", f"{session} #:")):
            start, _, number = name.rpartition(" #")
            if start.partition(" ")[2] == session and int(number) > first:
                yield name


def _dated_lines(stored: Sequence[StoredEntry], zone: tzinfo) -> Iterator[str]:
    for item in stored:
        if line := _said(item.entry):
            yield f"{line} ({datetime.fromtimestamp(item.created_at, zone):%Y-%m-%d})"


def _said(entry: Entry) -> str:
    if not isinstance(entry, UserMessage | AssistantMessage):
        return ""
    text = " ".join(text_of(entry.content).split())
    speaker = "User" if isinstance(entry, UserMessage) else "Assistant"
    return f"{speaker}: {text}" if text and not is_silent(text) else ""


def note_conversation(reader: Reader, stored: Sequence[StoredEntry], outside_runs: Collection[str]) -> str | None:
    """Write how a conversation ended, in its own words. It needs no model, and doing it twice adds nothing."""
    if not (lines := list(_marked_lines(stored, outside_runs))[-_NOTED_MESSAGES:]):
        return None
    ended = datetime.fromtimestamp(stored[-1].created_at, reader.config.timezone(reader.agent_id))
    return append_note(reader, ended.date(), "\n".join(lines), deliberate=False, slug=f"{ended:%H%M}-conversation")


def _marked_lines(stored: Sequence[StoredEntry], outside_runs: Collection[str]) -> Iterator[str]:
    """Once the agent has read outside content, any later reply may repeat it. A person's own words never count."""
    exposed = False
    for item in stored:
        outside = item.run_id in outside_runs or holds_outside_content([item.entry])
        exposed |= outside
        if line := _said(item.entry):
            line = line if len(line) <= _NOTED_CHARS else f"{line[:_NOTED_CHARS]} [...]"
            yield f"{line} {OUTSIDE}" if outside or (exposed and isinstance(item.entry, AssistantMessage)) else line
