"""Button commands for services that carry only a few bytes with a press."""

import asyncio

from madang.channels.contract import Account, AccountSettings
from madang.core.codec import short_hash

_KEPT = 500
_STORED = "#"


class ButtonCodes:
    """A short command is its own code. A longer one is stored, and its hash is the code."""

    def __init__(self, account: Account[AccountSettings], limit: int) -> None:
        self._account = account
        self._limit = limit
        self._writing = asyncio.Lock()

    async def code(self, command: str) -> str:
        if len(command.encode()) <= self._limit and not command.startswith(_STORED):
            return command
        code = _STORED + short_hash(command, 32)
        async with self._writing:
            others = [pair for pair in (await self._stored()).items() if pair[0] != code]
            await self._account.save("buttons", {"commands": [*others, (code, command)][-_KEPT:]})
        return code

    async def command(self, code: str) -> str | None:
        """None for a button so old that it has been forgotten."""
        return (await self._stored()).get(code) if code.startswith(_STORED) else code

    async def _stored(self) -> dict[str, str]:
        return dict((await self._account.load("buttons") or {}).get("commands", ()))
