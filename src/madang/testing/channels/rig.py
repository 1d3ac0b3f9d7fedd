"""A household joined to a chat service, for tests that look at what the model was sent and what people saw."""

from collections.abc import Callable, Sequence
from typing import Any

from madang.channels.accounts.status import account_statuses, unanswered
from madang.config.loading.loader import load_config
from madang.core.codec import Json
from madang.core.errors import DamageError
from madang.store import open_store
from madang.testing.channels.service import ChatService, Shown
from madang.testing.household import Household, eventually, merged


class Rig:
    """By default `ann` is the owner, `bob` is admitted too, and anyone else is a stranger."""

    def __init__(self, house: Household, service: ChatService) -> None:
        self.house = house
        self.service = service
        self.model = house.model

    def add(
        self, account: str = "default", /, *, rooms: Sequence[str] = (), agent: str | None = None, **keys: Any
    ) -> None:
        """Add an account, or change one. Keys are the config's own."""
        service = self.service
        config = self.house.config
        known = config.get("channels", {}).get(service.channel, {}).get("accounts", {})
        people = [service.person("ann"), service.person("bob")]
        settings: Json = {} if account in known else {**service.account(account), "allowFrom": people}
        for room in rooms:
            settings = merged(settings, service.room_keys(room))
        owners = {*config.get("commands", {}).get("ownerAllowFrom", ()), f"{service.channel}:{people[0]}"}
        changes: Json = {"channels": {service.channel: {"accounts": {account: {**merged(settings, keys)}}}}}
        if agent:
            binding = {"agentId": agent, "match": {"channel": service.channel, "accountId": account}}
            changes["bindings"] = [*config.get("bindings", ()), binding]
        self.house.configure(changes, commands={"ownerAllowFrom": sorted(owners)})

    async def start(self, *, process: bool = False) -> None:
        """Start the gateway, and wait until each account is ready or has failed."""
        await (self.house.spawn() if process else self.house.start())
        await self.connected()

    async def connected(self) -> None:
        self.service.gateway_url = self.house.url

        async def settled() -> bool:
            try:
                statuses = await self.statuses()
            except DamageError:  # only the gateway's own connection waits for the repair
                return False
            return all(each["state"] in ("ready", "failed", "disabled") for each in statuses.values())

        await eventually(settled)

    async def statuses(self) -> dict[str, Json]:
        config = load_config(self.house.home, self.house.env)
        async with open_store(config) as store:
            found = await account_statuses(config, store, running=True)
        return {each["account"]: each for each in found if each["channel"] == self.service.channel}

    async def reports(self, words: str, account: str = "default") -> Json:
        """Wait until the account's last error holds these words, and return its status."""

        async def look() -> Json | None:
            status = (await self.statuses())[account]
            return status if words in (status["lastError"] or "") else None

        found: Json = await eventually(look)
        return found

    async def unanswered(self, count: int = 1) -> list[Json]:
        """Wait until that many messages have a stored reason for getting no answer. Newest first."""
        async with open_store(load_config(self.house.home, self.house.env)) as store:

            async def enough() -> list[Json]:
                found = await unanswered(store, 1000)
                return found if len(found) >= count else []

            found: list[Json] = await eventually(enough)
        return found

    async def all_sent(self) -> None:
        """Wait until the outbox is empty. A post in a thread keeps no order with those outside it."""

        async def empty() -> bool:
            return not await self.house.services.store.outbox.undelivered()

        await eventually(empty)

    async def sees(
        self,
        wanted: str | Callable[[Shown], object],
        account: str = "default",
        *,
        person: str = "ann",
        room: str | None = None,
    ) -> Sequence[Shown]:
        """Wait for a message that holds the text, and return all that the bot shows in that chat."""
        shown: Sequence[Shown] = ()

        async def look() -> bool:
            nonlocal shown
            shown = await self.service.shown(account, person=None if room else person, room=room)
            return any(wanted in each.text if isinstance(wanted, str) else wanted(each) for each in shown)

        try:
            await eventually(look)
        except TimeoutError:
            raise AssertionError(f"{wanted!r} was never shown. The chat shows: {shown}") from None
        return shown

    async def ask(
        self, tag: str, account: str = "default", person: str = "ann", text: str = "", **where: Any
    ) -> list[str]:
        """Write `<<tag>>`, wait for the fake model's `ack:tag`, and return the texts that the chat then shows."""
        await self.service.say(account, person, f"{text} <<{tag}>>".strip(), **where)
        return [each.text for each in await self.sees(f"ack:{tag}", account, person=person, room=where.get("room"))]
