"""Links that an agent opened with no question. Opening one again tells its host nothing new."""

from madang.core.codec import dumps, short_hash
from madang.core.messages import ToolCall
from madang.core.runs import Run
from madang.store.records import Records

_KIND = "opened-link"
_KEPT_SECONDS = 90 * 86400


class OpenedLinks:
    """Kept as hashes, for each agent and audience, so that a link in yesterday's notes is free today."""

    def __init__(self, records: Records) -> None:
        self._records = records

    async def add(self, run: Run, call: ToolCall) -> None:
        if call.name == "web_fetch":
            await self._records.put(_KIND, _key(run, call), {}, keep=_KEPT_SECONDS)

    async def holds(self, run: Run, call: ToolCall) -> bool:
        return call.name == "web_fetch" and await self._records.get(_KIND, _key(run, call)) is not None


def _key(run: Run, call: ToolCall) -> str:
    return short_hash(dumps([run.agent.id, run.authority.audience, call.arguments.get("url")]), 32)
