"""`GET /api/later`: the replies and questions of work that outlived its turn, for a client that is or was away."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from aiohttp import web

from madang.config.live import LiveConfig
from madang.core.clock import Clock
from madang.core.errors import MadangError
from madang.core.events import Bus, Event, Finished, Nudged, Waiting
from madang.core.identity import SessionKey
from madang.permissions.approvals import prompt
from madang.runtime.routing import route_direct
from madang.store import Store
from madang.store.approvals import ApprovalStore
from madang.store.later import LaterReplies
from madang.web.control import stream_events

_ENDS = ("now", "idle", "never")
_RECHECK_SECONDS = 2


class LaterApi:
    """Reads from the store, so that a client misses nothing by being closed or by reconnecting."""

    def __init__(self, config: LiveConfig, store: Store, bus: Bus, clock: Clock) -> None:
        self._config = config
        self._bus = bus
        self._clock = clock
        self._replies = LaterReplies(store)
        self._approvals = ApprovalStore(store.db)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/later", self.stream, allow_head=False)]

    async def stream(self, request: web.Request) -> web.StreamResponse:
        """`?session=&until=`. With `idle`, it ends once the session has no work left."""
        if (until := request.query.get("until", "now")) not in _ENDS:
            raise MadangError(f"`until` must be one of {', '.join(_ENDS)}.")
        session = route_direct(self._config.current, None, request.query.get("session"), matched_by="explicit").session
        with self._bus.subscribe(session) as hints:
            async with aclosing(self._events(session, until, hints)) as events:
                return await stream_events(request, events)

    async def _events(
        self, session: SessionKey, until: str, hints: AsyncIterator[Event]
    ) -> AsyncGenerator[Event, None]:
        after = await self._replies.seen_until(session)
        asked: set[str] = set()
        while True:
            # Asked first, so that a reply which ends the work is still sent.
            last_look = until == "now" or (until == "idle" and not await self._replies.open_work(session))
            for run in await self._replies.unseen(session, after):
                assert run.outcome and run.ended_at
                end = Finished(run.outcome.status, run.outcome.text, run.outcome.error_kind, usage=run.usage)
                yield Event(session, end, run.id, trigger=run.trigger)
                await self._replies.mark_seen(run)
                after = run.ended_at
            waiting = await self._approvals.pending(self._clock.now())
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
