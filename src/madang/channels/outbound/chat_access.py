"""Which chats a run may touch: only where the account may talk, as its own persona, and the asker could look too."""

from dataclasses import replace

from madang.channels.accounts.manager import AccountManager
from madang.channels.contract import Author, KnowsMembers, Locates, Place
from madang.channels.inbound.logged import message_of
from madang.channels.outbound.targets import agent_at, resolve_target
from madang.channels.policy.access import Rules
from madang.channels.policy.pairing import Pairings
from madang.channels.policy.settings import ConfiguredAccount, configured
from madang.core.identity import Authority, Destination
from madang.core.runs import Run
from madang.core.tools import ToolError
from madang.runtime.services import Services


def is_here(run: Run, account: ConfiguredAccount, place: Place) -> bool:
    here = run.input.destination
    if not here or (here.channel, here.account, here.to) != (account.channel, account.id, place.chat):
        return False
    # Topics of one forum share a chat, but each may have its own agent and its own people.
    return here.thread == place.thread or _threads_share_rules(account, place)


def _threads_share_rules(account: ConfiguredAccount, place: Place) -> bool:
    return account.manifest.opens_threads or place.peer.kind == "direct"


class ChatAccess:
    """Finds a chat for a run, if the run may use it."""

    def __init__(self, services: Services, manager: AccountManager) -> None:
        self._services = services
        self._manager = manager
        self._pairings = Pairings(services.store.records, services.clock)

    async def find(self, run: Run, target: str, channel: str, account_id: str, thread: str) -> Rules:
        """The place that a call means. What it leaves out is taken from the current chat."""
        config = self._services.config.current
        here = run.input.destination
        current = configured(config).get(here.account_name) if here else None
        if target:
            if current and not channel and target.partition(":")[0].lower() not in config.channels:
                channel = current.channel
            if current and channel == current.channel:
                account_id = account_id or current.id
            found = resolve_target(config, target, channel=channel, account=account_id, agent_id=run.agent.id)
            account = found.account
            place = await self._located(found.account, found.place)
        elif here and current and channel in ("", here.channel) and account_id in ("", here.account):
            account = current
            place = await self._current_place(run, current, here)
        else:
            raise ToolError("Give a target, such as user:<id> or channel:<id>.")
        if thread in ("", place.thread):
            return Rules(account, place)
        if _threads_share_rules(account, place):
            return Rules(account, replace(place, thread=thread))
        form = f"channel:{thread}" if place.guild else f"{place.chat}:topic:{thread}"
        return Rules(account, await self._located(account, account.manifest.target(form)))

    async def _current_place(self, run: Run, account: ConfiguredAccount, here: Destination) -> Place:
        log = self._services.store.channel_log
        id = run.input.data.get("message", [""])[-1]
        logged = (await log.get(account.name, here.to, id)).get(id) or await log.last_heard(account.name, here.to)
        place = message_of(logged).place if logged else await self._located(account, account.manifest.target(here.to))
        return replace(place, chat=here.to, thread=here.thread)

    async def _located(self, account: ConfiguredAccount, place: Place) -> Place:
        adapter = await self._manager.adapter(account.name)
        return await adapter.locate(place) if place.peer.kind != "direct" and isinstance(adapter, Locates) else place

    async def check(self, run: Run, rules: Rules, *, reading: bool) -> None:
        account = rules.account
        place = rules.place
        authority = run.authority
        # Delivering to a chat gives no right to read it; writing in it does.
        if is_here(run, account, place) and (authority.origin == "channel" or not reading):
            return
        if reason := rules.closed():
            raise ToolError(reason)
        if (serving := agent_at(account, place)) != run.agent.id:
            raise ToolError(f"There, {account.name} is the bot of {serving or 'no agent'}, and not yours.")
        sender = authority.sender
        asker = sender.id if sender and sender.channel == account.channel else None
        await (self._check_direct if rules.direct else self._check_room)(authority, asker, rules, reading=reading)

    async def _check_room(self, authority: Authority, asker: str | None, rules: Rules, *, reading: bool) -> None:
        adapter = await self._manager.adapter(rules.account.name)
        if asker and isinstance(adapter, KnowsMembers) and (reading or not authority.owner):
            if not await adapter.can_see(asker, rules.place):
                raise ToolError("The person who asked is not in that room.")
        elif not authority.owner:
            raise ToolError("It cannot be checked that the person who asked is in that room, so only an owner may.")
        if asker and not authority.owner and (reason := rules.refusal(Author(asker))):
            raise ToolError(f"The person who asked may not use you there: {reason}")

    async def _check_direct(self, authority: Authority, asker: str | None, rules: Rules, *, reading: bool) -> None:
        person = Author(rules.place.peer.id)
        paired = await self._pairings.is_paired(rules.account.name, person.id)
        if reason := rules.refusal(person, paired=paired):
            raise ToolError(f"That person is out of reach: {reason}")
        if reading and (authority.audience != rules.authority(person).audience or asker not in (None, person.id)):
            raise ToolError("A direct chat can be read only for its own person, and only in private.")
        if not (asker == person.id or authority.owner):
            raise ToolError("Only an owner can have a message sent to another person, or their chat read.")
