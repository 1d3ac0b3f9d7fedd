"""`GET /api/later`: the replies and questions of work that outlived its turn, for a client that is or was away."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from aiohttp import web

from madang.core.errors import MadangError
from madang.core.events import Event, Finished, Nudged, Waiting
from madang.core.identity import SessionKey
from madang.permissions.approvals import prompt
from madang.runtime.routing import route_direct
from madang.runtime.services import Services
from madang.store.approvals import ApprovalStore
from madang.store.later import LaterReplies
from madang.web.control import stream_events

_ENDS = ("now", "idle", "never")
_RECHECK_SECONDS = 2


async def stream(services: Services, request: web.Request) -> web.StreamResponse:
    """`?session=&until=`. With `idle`, it ends once the session has no work left."""
    if (until := request.query.get("until", "now")) not in _ENDS:
        raise MadangError(f"`until` must be one of {', '.join(_ENDS)}.")
    session = route_direct(services.config.current, None, request.query.get("session"), matched_by="explicit").session
    with services.bus.subscribe(session) as hints:
        async with aclosing(_events(services, session, until, hints)) as events:
            return await stream_events(request, events)


async def _events(
    services: Services, session: SessionKey, until: str, hints: AsyncIterator[Event]
) -> AsyncGenerator[Event, None]:
    """Read from the store, so that a client misses nothing by being closed or by reconnecting."""
    replies = LaterReplies(services.store)
    after = await replies.seen_until(session)
    asked: set[str] = set()
    while True:
        # Asked first, so that a reply which ends the work is still sent.
        last_look = until == "now" or (until == "idle" and not await replies.open_work(session))
        for run in await replies.unseen(session, after):
            assert run.outcome and run.ended_at
            end = Finished(run.outcome.status, run.outcome.text, run.outcome.error_kind, usage=run.usage)
            yield Event(session, end, run.id, trigger=run.trigger)
            await replies.mark_seen(run)
            after = run.ended_at
        waiting = await ApprovalStore(services.store.db).pending(services.clock.now())
        pending = [it for it in waiting if it.question.asked_in == str(session)]
        for approval in pending:
            if approval.id not in asked:
                yield Event(session, Waiting(prompt(approval).text, approval.id), approval.run_id)
        asked = {approval.id for approval in pending}
        if last_look:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_SECONDS):
                while not isinstance((await anext(hints)).update, Finished | Waiting | Nudged):
                    pass
