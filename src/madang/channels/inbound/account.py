"""What inbound code needs of running accounts. The package `accounts` builds on this one, and provides them."""

from typing import Any, Protocol

from madang.channels.contract import Account, Adapter, Author, Inbound
from madang.channels.policy.settings import ConfiguredAccount

STATUS_RECORDS = "channel_status"


class ReceivingAccount(Account[Any], Protocol):
    """A running account, with more than its adapter sees."""

    name: str
    me: Author | None

    @property
    def configured(self) -> ConfiguredAccount: ...

    @property
    def connected(self) -> bool: ...

    async def adapter(self) -> Adapter: ...

    def can_read(self, message: Inbound) -> bool:
        """Warns if not."""

    def wake(self, chat: str) -> None:
        """Have the chat's stored messages processed."""


class AccountLookup(Protocol):
    """Finds running accounts by `<channel>:<id>`."""

    async def account(self, name: str) -> ReceivingAccount: ...

    async def adapter(self, name: str) -> Adapter: ...

    def bots(self, channel: str) -> dict[str, str]: ...
