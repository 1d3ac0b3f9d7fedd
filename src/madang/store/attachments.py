"""Which received and sent files are still needed. Each lies in a folder of its own, whose name its message holds."""

import re
from pathlib import Path

from madang.core.codec import dumps
from madang.store.database import Database, Param, Tx

_FOLDER_NAME = re.compile(r"/([0-9a-f]{24})(?=/)")
_PLACE = r"(?:outgoing|(?:uploads-)?[0-9a-f]{24}|results-[0-9a-f]{24}/[0-9a-f]{16})"
_QUOTED_PATH = re.compile(rf'(?<=")/[^"\\]*/media/({_PLACE}/[0-9a-f]{{24}})(?=/)')
_PAGE = 200


async def sessions_with_deletions(db: Database) -> list[str]:
    """A session that is merely unknown is not among them: this may be the wrong database, or an older one."""
    return [row["session"] for row in await db.rows("SELECT DISTINCT session FROM rewrites")]


async def named_in_session(db: Database, session: str) -> set[str]:
    """The folders that the session's conversations and waiting messages name."""
    # The inbox comes first, because a message moves from there into the transcript.
    waiting = "SELECT body FROM inbox WHERE session = ? AND state <> 'done'"
    names = await _names(db, waiting, session)
    page = "SELECT body FROM entries WHERE session = ? AND seq >= ? AND seq < ? AND body LIKE '%/media/%'"
    span = "SELECT MIN(seq) AS first, MAX(seq) AS last FROM entries WHERE session = ?"
    held = (await db.rows(span, session))[0]
    for start in range(held["first"] or 0, (held["last"] or 0) + 1, _PAGE):
        names |= await _names(db, page, session, start, start + _PAGE)
    return names


async def named_in_outbox(db: Database) -> set[str]:
    """The folders of messages that have yet to be delivered."""
    unsent = "SELECT message AS body FROM outbox WHERE state = '{}'"
    return await _names(db, f"{unsent.format('pending')} UNION ALL {unsent.format('failed')}")


def follow_move(tx: Tx, media: Path) -> None:
    """Messages name their files by whole paths, so these change with the state folder. For SQLite alone."""
    here = dumps(str(media))[1:-1]

    def moved(found: re.Match[str]) -> str:
        return f"{here}/{found[1]}" if (media / found[1]).is_dir() else found[0]

    for table, column in (("entries", "body"), ("inbox", "body"), ("outbox", "message")):
        for row in tx.rows(f"SELECT rowid AS position FROM {table} WHERE {column} LIKE '%/media/%'"):
            text = tx.rows(f"SELECT {column} FROM {table} WHERE rowid = ?", row["position"])[0][column]
            if (changed := _QUOTED_PATH.sub(moved, text)) != text:
                tx.run(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changed, row["position"])


async def _names(db: Database, sql: str, *params: Param) -> set[str]:
    return await db.transact(
        lambda tx: {it for row in tx.rows(sql, *params) for it in _FOLDER_NAME.findall(row["body"])}
    )
