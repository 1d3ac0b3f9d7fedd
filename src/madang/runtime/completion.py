"""What must happen after a run, such as telling a parent its child's result. It survives a crash."""

import logging

from madang.core.extensions import Extensions
from madang.core.runs import Input, Result
from madang.store import Store

log = logging.getLogger(__name__)


class CompletionHandlers:
    """Calls the handler for each finished input's trigger, at least once."""

    def __init__(self, store: Store, extensions: Extensions) -> None:
        self._store = store
        self._extensions = extensions

    async def settle(self, input: Input, result: Result) -> None:
        try:
            if handler := self._extensions.completion_handlers.get(input.trigger):
                await handler(input, result)
            await self._store.inbox.settled(input.source_id)
        except Exception:
            log.exception("Following up run %s failed, and will be tried again", result.run_id)

    async def catch_up(self, quiet_seconds: float) -> None:
        for input, result in await self._store.inbox.unsettled(quiet_seconds):
            await self.settle(input, result)
