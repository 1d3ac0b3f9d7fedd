"""Code that a run wrote after outside text, and that no owner has since allowed to run on the host."""

from pathlib import Path

from madang.core.codec import short_hash
from madang.permissions.shell.code import Code
from madang.provenance.files import MarkedFile, MarkedFiles
from madang.store import Store

_KIND = "allowed-code"


class RewrittenCode:
    """An answer is kept with the time of the file's mark, so the next such change ends it."""

    def __init__(self, store: Store) -> None:
        self._marked = MarkedFiles(store.db)
        self._records = store.records

    async def among(self, code: Code) -> Path | None:
        return next((file.path for file in await self._unanswered(code)), None)

    async def allow(self, code: Code) -> None:
        for file in await self._unanswered(code):
            await self._records.put(_KIND, _key(file), {"at": file.at})

    async def _unanswered(self, code: Code) -> list[MarkedFile]:
        marked = await self._marked.among(code.files) if code.files else []
        return [file for file in marked if await self._records.get(_KIND, _key(file)) != {"at": file.at}]


def _key(file: MarkedFile) -> str:
    return short_hash(ascii(str(file.path)), 32)
