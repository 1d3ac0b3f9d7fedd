"""What waits for the owner: approvals, pairings, and messages that did not get through."""

from aiohttp import web
from pydantic import BaseModel, Field

from madang.channels.accounts.status import unanswered
from madang.channels.policy.pairing import Pairings, admit
from madang.core.codec import Json
from madang.core.errors import NotFoundError
from madang.permissions.approvals import visible
from madang.runtime.explain import delivery_json
from madang.runtime.owners import owner_known
from madang.store.approvals import Approval, Decision
from madang.web.dashboard.sources import Sources
from madang.web.server import read_body


class _Answer(BaseModel):
    id: str = Field(max_length=100)
    decision: Decision


class _Admission(BaseModel):
    code: str = Field(max_length=100)
    owner: bool = False


class _Retry(BaseModel):
    id: int = Field(ge=0, lt=1 << 62)


def approval_json(approval: Approval) -> Json:
    """With nothing in it that could hide or reorder a part of the command."""
    facts = approval.to_json()
    return facts | {name: visible(facts[name]) for name in ("command", "place", "reason")}


async def count(sources: Sources) -> int:
    approvals = await sources.approvals.store.pending(sources.clock.now())
    failed = [it for it in await sources.store.outbox.undelivered() if it.error]
    return len(approvals) + len(await _pairings(sources).pending()) + len(failed)


async def listing(sources: Sources, _: web.Request) -> Json:
    approvals = sources.approvals.store
    now = sources.clock.now()
    return {
        "approvals": [approval_json(it) for it in await approvals.pending(now)],
        "answered": [approval_json(it) for it in await approvals.recent(now, 20) if it.state != "pending"],
        "pairings": [request.to_json() for request in await _pairings(sources).pending()],
        "ownerKnown": owner_known(sources.config.current),
        "undelivered": sources.mask.data([delivery_json(it) for it in await sources.store.outbox.undelivered()]),
        "unanswered": sources.mask.data(await unanswered(sources.store)),
    }


async def decide(sources: Sources, request: web.Request) -> Json:
    answer = await read_body(request, _Answer)
    return approval_json(await sources.approvals.decide(answer.id, answer.decision, "dashboard"))


async def pair(sources: Sources, request: web.Request) -> Json:
    asked = await read_body(request, _Admission)
    pairings = _pairings(sources)
    found = await pairings.find(asked.code)
    owner = await admit(sources.config.current, sources.store, pairings, found, guest=not asked.owner)
    sources.runtime.outbox.wake()
    return found.to_json() | {"owner": owner}


async def retry(sources: Sources, request: web.Request) -> Json:
    if not await sources.store.outbox.retry((await read_body(request, _Retry)).id):
        raise NotFoundError("That message is no longer waiting: it was sent meanwhile.")
    sources.runtime.outbox.wake()
    return {"ok": True}


def _pairings(sources: Sources) -> Pairings:
    return Pairings(sources.store.records, sources.clock)
