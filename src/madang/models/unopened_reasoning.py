"""Which models begin a reply with reasoning that has only a closing tag."""

import re
from collections.abc import Callable

from cachetools import LRUCache

from madang.core.models import ModelInfo
from madang.store.records import Records

_KIND = "model-thinks-first"
_MAX_REMEMBERED = 256
# Their chat templates write the opening tag into the prompt.
_LIKELY = re.compile(r"deepseek-r1|qwq|-thinking|minimax-m|glm-[5-9]|exaone-deep", re.I)


class UnopenedReasoning:
    """A model that has done it once is expected to for good, as a stream cannot take text back."""

    def __init__(self, records: Callable[[], Records | None]) -> None:
        self._records = records  # they keep it across restarts
        self._seen: LRUCache[str, bool] = LRUCache(_MAX_REMEMBERED)  # False: only replies without the tag so far

    async def expected(self, model: ModelInfo) -> bool:
        name = ascii(str(model))
        if name not in self._seen and (records := self._records()) and await records.get(_KIND, name):
            self._seen[name] = True
        return self._seen.get(name, bool(_LIKELY.search(model.id)))

    async def note(self, model: ModelInfo, *, seen: bool) -> None:
        name = ascii(str(model))
        if not self._seen.get(name):
            self._seen[name] = seen
            if seen and (records := self._records()):
                await records.put(_KIND, name, {"seen": True})
