"""Finding a session, and explaining one of its runs."""

import asyncio
import unicodedata
from contextlib import suppress

from aiohttp import web

from madang.core.codec import Json, dumps
from madang.core.identity import SessionKey
from madang.core.messages import AssistantMessage, Entry, Summary, ToolIntent, text_of
from madang.runtime.explain import explain
from madang.runtime.services import Services
from madang.store.browsing import END, SessionBrowser
from madang.store.history import History
from madang.store.sessions import Session
from madang.web.dashboard.markup import tree_of
from madang.web.server import number

_SEARCH_SECONDS = 10
_SEARCHED_SESSIONS = 20_000
_MOST_WORDS = 8
_HITS = 3
_BATCH = 50
_BEFORE_CHARS = 40
_EXCERPT_CHARS = 200


async def listing(services: Services, request: web.Request) -> Json:
    """`?agent=&q=&limit=`. Newest first, each with its last words or those that match. `partial`: time ran out."""
    query = "".join(char if char.isprintable() else " " for char in request.query.get("q", "")[:400])
    words = unicodedata.normalize("NFC", query).lower().split()[:_MOST_WORDS]
    agent = request.query.get("agent") or None
    limit = number(request, "limit", 40, 1, 1000)
    found: list[Json] = []
    with suppress(TimeoutError):
        async with asyncio.timeout(_SEARCH_SECONDS):
            for session in await services.store.sessions.recent(agent, _SEARCHED_SESSIONS if words else limit + 1):
                hits = await _hits(services, session.key, words) if words else []
                if hits or all(word in str(session.key).lower() for word in words):
                    if len(found) == limit:
                        return {"sessions": found, "more": True, "partial": False}
                    found.append(_row(session, hits or await _last_words(services, session.key)))
            return {"sessions": found, "more": False, "partial": False}
    return {"sessions": found, "more": False, "partial": True}


async def run(services: Services, request: web.Request) -> Json:
    facts: Json = services.extensions.mask.data(await explain(services.store, request.query.get("id") or "last"))
    return facts | {"tree": await asyncio.to_thread(tree_of, facts["text"] or "")}


def _row(session: Session, excerpts: list[Json]) -> Json:
    key = session.key
    return {"sessionKey": str(key), "agentId": key.agent, "updatedAt": session.updated_at, "excerpts": excerpts}


async def _last_words(services: Services, key: SessionKey) -> list[Json]:
    latest = await History(services.store.db).latest(key, 1)
    return [{"seq": None, "text": _text(services, it.entry)[:_EXCERPT_CHARS]} for it in latest]


async def _hits(services: Services, key: SessionKey, words: list[str]) -> list[Json]:
    hits: list[Json] = []
    before = END
    browser = SessionBrowser(services.store.db)
    while len(hits) < _HITS and (batch := await browser.candidates(key, words, before, _BATCH)):
        for item in batch:
            text = _text(services, item.entry)
            if all(word in text.lower() for word in words):
                start = max(text.lower().index(words[0]) - _BEFORE_CHARS, 0)
                hits.append({"seq": item.seq, "text": "…" * bool(start) + text[start : start + _EXCERPT_CHARS]})
        before = batch[-1].seq
    return hits[:_HITS]


def _text(services: Services, entry: Entry) -> str:
    if isinstance(entry, ToolIntent):
        return ""
    calls = entry.calls if isinstance(entry, AssistantMessage) else ()
    said = entry.text if isinstance(entry, Summary) else text_of(entry.content)
    text = " ".join([said, *(f"{call.name} {dumps(call.arguments)}" for call in calls)])
    return services.extensions.mask.text(text.strip())
