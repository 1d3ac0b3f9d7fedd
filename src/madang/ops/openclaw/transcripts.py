"""Finds an agent's sessions and their events, in today's database or in the older files."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from madang.core.codec import Json
from madang.core.errors import MadangError
from madang.extras import how_to_install
from madang.ops.openclaw.context import ImportContext, counted
from madang.ops.openclaw.source import Tables


@dataclass(frozen=True, slots=True)
class SourceSession:
    """One of OpenClaw's sessions, with a way to read its events."""

    key: str
    facts: Json  # OpenClaw's entry for the session
    read: Callable[[], list[list[Json]]]  # the events of each of its transcripts, the current one last


def find_sessions(move: ImportContext, folder: Path, db: Tables) -> list[SourceSession]:
    if nodes := list(db.rows("session_nodes")):
        return [
            SourceSession(
                node["session_key"], json.loads(node["entry_json"]), partial(_from_database, move, folder, db, node)
            )
            for node in nodes
        ]
    index = move.source.document(folder / "sessions/sessions.json")
    files = {key: _file_of(folder / "sessions", facts) for key, facts in index.items() if isinstance(facts, dict)}
    if ended := set((folder / "sessions").glob("*.jsonl*")) - set(files.values()):
        reason = f"sessions.json no longer says whose they are: {counted(len(ended), 'ended conversation')}."
        move.report.skip("transcripts", folder / "sessions", reason)
    return [SourceSession(key, index[key], partial(_from_file, move, file)) for key, file in files.items()]


def _file_of(folder: Path, facts: Json) -> Path:
    # Only the name counts, as the folder may have been copied from another machine.
    named = folder / str(facts.get("sessionFile") or "-").replace("\\", "/").rpartition("/")[2]
    plain = folder / f"{facts.get('sessionId')}.jsonl"
    return next((path for path in (named, plain, *folder.glob(f"{plain.stem}-topic-*.jsonl")) if path.is_file()), plain)


def _from_file(move: ImportContext, path: Path) -> list[list[Json]]:
    if not path.exists():  # a session has no file until its first reply
        return []
    with path.open("rb") as lines:
        return [_parsed(move, path, lines)]


def _parsed(move: ImportContext, name: object, lines: Iterable[bytes | str]) -> list[Json]:
    events = []
    damaged = 0
    for line in lines:
        try:
            event = json.loads(line) if line.strip() else {"type": "session"}
        except ValueError:
            event = None
        if isinstance(event, dict):
            events.append(event)
        else:
            damaged += 1
    if damaged:
        move.report.skip("transcript", name, f"It has {counted(damaged, 'damaged line')}. The rest is read.")
    return events


def _from_database(move: ImportContext, folder: Path, db: Tables, node: Json) -> list[list[Json]]:
    key = node["session_key"]
    current = node["current_session_id"]
    windows = list(db.rows("session_windows", "WHERE session_key = ? AND session_id <> ?", key, current))
    sources: list[tuple[int, Iterable[bytes | str]]] = [
        (window["created_at"], _lines(folder, db, window["session_id"])) for window in windows
    ]
    held = {current, *(window["session_id"] for window in windows)}
    for row in db.rows("session_transcript_archives", "WHERE session_key = ? AND reason = 'reset'", key):
        if row["session_id"] not in held:
            blob = _inflated(row["archive_blob"]) if row["encoding"] == "zstd" else row["archive_blob"]
            sources.append((row["created_at"], blob.split(b"\n")))
    ordered = [lines for _, lines in sorted(sources, key=lambda source: source[0])]
    return [_parsed(move, key, lines) for lines in (*ordered, _lines(folder, db, current))]


def _lines(folder: Path, db: Tables, session_id: str) -> Iterator[bytes | str]:
    for cold in db.rows("session_transcript_cold_archives", "WHERE session_id = ?", session_id):
        blob = cold["archive_blob"] or (folder / "sessions/cold" / cold["archive_name"]).read_bytes()
        records = (json.loads(line) for line in _inflated(blob).split(b"\n") if line.strip())
        yield from (record["row"]["event_json"] for record in records if record["kind"] == "event")
    for row in db.rows("transcript_events", "WHERE session_id = ? ORDER BY seq", session_id):
        yield _inflated(row["event_zstd"]) if row["event_json"] is None else row["event_json"]


def _inflated(blob: bytes) -> bytes:
    try:
        import zstandard
    except ImportError:
        raise MadangError(f"Its transcript is compressed. {how_to_install('openclaw')} Then import again.") from None
    try:
        return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(blob), read_across_frames=True).read()
    except zstandard.ZstdError as error:
        raise MadangError(f"Part of its transcript is damaged: {error}.") from None
