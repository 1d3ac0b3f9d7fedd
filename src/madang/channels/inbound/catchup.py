"""After a reconnect or a restart: fetch what was missed, and keep newer messages waiting until it is in the queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count

from madang.channels.contract import Author, CatchesUp, CatchesUpByChat, Inbound, Place
from madang.channels.inbound.account import ReceivingAccount
from madang.channels.inbound.logged import as_logged, message_of
from madang.core.codec import Json
from madang.core.errors import MadangError, StorageError
from madang.runtime.services import Services
from madang.store.channel_log import LoggedMessage
from madang.system.backoff import backoff
from madang.system.tasks import Background

log = logging.getLogger(__name__)
CURSOR_RECORDS = "channel_cursor"
OVERLAP_SECONDS = 120  # for a service's clock that differs from ours; repeats are harmless
ALONE_AFTER_SECONDS = 2.0
HOLD_SECONDS = 900  # a history that stays unreadable costs order, but not the answers to new messages
SAVE_SECONDS = 60
SWEEP_SECONDS = 600
KNOWN_PLACES = 100
KNOWN_SECONDS = 7 * 86400
_LONGEST_PAUSE_SECONDS = 60
_SHORTEST_HOLD_SECONDS = 30  # each new connection gets a chance to keep the order
_MISSED = "It was missed while the link was down, and"
_GIVES_WAY = "Missed messages still cannot be fetched, so newer ones are now answered ahead of them."
_Fetch = Callable[[float, Sequence[Place], int], Awaitable[Sequence[Inbound]]]


@dataclass(frozen=True, slots=True)
class _Round:
    """The catch-up of one connection."""

    adapter: CatchesUp
    cursor: Json
    fetched: set[str] = field(default_factory=set)  # the chats that went ahead of the rest


class CatchUp:
    """The cursor is a time up to which everything is stored. It moves only while the link is proven to work.

    Our clock may have been ahead when it was written, so it is trusted only as far as the newest message that was
    heard by then, whose time is the service's own.
    """

    def __init__(self, services: Services, account: ReceivingAccount) -> None:
        self.heard_at: float | None = None  # the last sign of life; None for a webhook, which gives none
        self._services = services
        self._account = account
        self._newest = 0.0
        self._round: _Round | None = None
        self._open = asyncio.Event()
        self._hold_until = 0.0
        self._open.set()
        self._fruitless = 0.0  # seconds of fetching since the history was last read, over any number of connections
        self._tasks = Background()

    def note(self, message: Inbound) -> None:
        if not message.pressed:  # a press has no time but ours
            self._newest = max(self._newest, message.at)

    def hold(self) -> None:
        self._open.clear()
        left = max(HOLD_SECONDS - self._fruitless, _SHORTEST_HOLD_SECONDS)
        self._round = None
        self._hold_until = asyncio.get_running_loop().time() + left

    @property
    def holding(self) -> bool:
        return not self._open.is_set() and asyncio.get_running_loop().time() < self._hold_until

    def holds(self, chat: str) -> bool:
        return self.holding and not (self._round and chat in self._round.fetched)

    async def released(self, chat: str) -> None:
        """Wait until what this chat missed is stored. If the whole catch-up is slow, the chat is fetched by itself."""
        tries = count(1)
        while self.holds(chat):
            pause = backoff(next(tries), first=ALONE_AFTER_SECONDS, longest=_LONGEST_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._open.wait(), pause)
            if self.holds(chat) and self._round:
                await self._try(self._fetch_chat(self._round, chat))

    async def begin(self, adapter: CatchesUp, me: Author) -> None:
        await self._tasks.close()
        self.hold()
        now = self._account.now()
        first = {"bot": me.id, "first": now, "until": now}
        cursor = await self._services.store.records.update(
            CURSOR_RECORDS, self._account.name, lambda old: old if old and old["bot"] == me.id else first
        )
        self._round = _Round(adapter, cursor or first)
        self._tasks.start(self._follow(self._round, is_new=cursor == first), f"catch-up {self._account.name}")

    async def link_lost(self) -> None:
        await self._tasks.close()
        self.heard_at = None
        if self.holding:  # what was missed has still to be fetched, once the link is back
            self.hold()

    async def _follow(self, work: _Round, *, is_new: bool) -> None:
        account = self._account
        cursor = work.cursor
        until = account.now()
        if not is_new:
            await self._keep_fetching(work)
        self._fruitless = 0
        self._open.set()
        while True:
            moved = {**cursor, "until": until, "newest": max(self._newest, cursor.get("newest", 0))}
            with suppress(StorageError):
                await self._services.store.records.put(CURSOR_RECORDS, account.name, moved)
            until = await self._stored_until(work.adapter, moved)

    async def _stored_until(self, adapter: CatchesUp, cursor: Json) -> float:
        """After a pause, the next time for the cursor. A webhook can fail unseen, so there the history is read."""
        if self.heard_at is not None:
            await asyncio.sleep(SAVE_SECONDS)
            return self.heard_at or self._account.now()
        await asyncio.sleep(SWEEP_SECONDS)
        began = self._account.now()
        return began if await self._try(self._fetch(_Round(adapter, cursor))) else float(cursor["until"])

    async def _keep_fetching(self, work: _Round) -> None:
        account = self._account
        loop = asyncio.get_running_loop()
        failures = count(1)
        began = loop.time()
        try:
            while not await self._try(self._fetch(work)):
                if not self.holding:
                    account.warn(_GIVES_WAY)
                await asyncio.sleep(backoff(next(failures), first=1, longest=_LONGEST_PAUSE_SECONDS))
        finally:
            self._fruitless += loop.time() - began

    async def _try(self, fetching: Awaitable[None]) -> bool:
        try:
            async with asyncio.timeout(HOLD_SECONDS):
                await fetching
            return True
        except (MadangError, OSError) as error:
            self._account.warn(f"Missed messages could not be fetched yet: {str(error) or 'it took too long'}")
        except Exception as error:  # giving up would leave the cursor behind with nothing said
            log.exception("The catch-up of %s broke", self._account.name)
            self._account.warn(f"Missed messages could not be fetched yet: {error!r}")
        return False

    async def _fetch(self, work: _Round) -> None:
        await self._take(work.cursor, work.adapter.missed, await self._known())

    async def _fetch_chat(self, work: _Round, chat: str) -> None:
        waiting = await self._services.store.channel_log.next_pending(self._account.name, chat)
        if waiting and isinstance(work.adapter, CatchesUpByChat):
            places = [message_of(waiting).place, *(place for place in await self._known() if place.chat == chat)]
            await self._take(work.cursor, work.adapter.missed_in, places)
            work.fetched.add(chat)

    async def _known(self) -> list[Place]:
        since = min(self._account.now(), self._services.clock.now()) - KNOWN_SECONDS
        active = await self._services.store.channel_log.active(self._account.name, since, KNOWN_PLACES)
        return [message_of(each).place for each in active]

    async def _take(self, cursor: Json, fetch: _Fetch, places: Sequence[Place]) -> None:
        """Store what was missed. What is beyond the bounds is stored too, with that as its reason."""
        account = self._account
        store = self._services.store.channel_log
        bounds = self._account.settings.catch_up
        if not (bounds.max_messages and bounds.max_age_minutes):
            return
        oldest = account.now() - bounds.max_age_minutes * 60
        newest = cursor.get("newest") or cursor["first"]
        stored_until = min(cursor["until"], newest)
        since = max(stored_until - OVERLAP_SECONDS, min(cursor["first"], newest), min(oldest, stored_until))
        # Twice the bound, as the bot's own answers are among them.
        missed = [m for m in await fetch(since, places, 2 * bounds.max_messages + 1) if account.can_read(m)]
        heard = [as_logged(account.name, m) for m in missed if m.at > since and m.author.id != cursor["bot"]]
        new = sorted(await store.unknown(heard), key=lambda each: each.at)
        old = [each for each in new if each.at <= oldest]
        # The bound is for each chat, so that a busy room cannot crowd out a direct message.
        chats: dict[str, list[LoggedMessage]] = {each.chat: [] for each in new}
        for each in new[len(old) :]:
            chats[each.chat].append(each)
        surplus = [each for chat in chats.values() for each in chat[: -bounds.max_messages]]
        kept = [each for chat in chats.values() for each in chat[-bounds.max_messages :]]
        too_many = f"{_MISSED} is not among the newest {bounds.max_messages} (catchUp)."
        await store.add(
            *(replace(each, reason=f"{_MISSED} is older than catchUp.maxAgeMinutes.") for each in old),
            *(replace(each, reason=too_many) for each in surplus),
            *kept,
        )
        for message in missed:
            self.note(message)
        for key, left in (("maxAgeMinutes", old), ("maxMessages", surplus)):
            if left:
                account.warn(f"{len(left)} or more missed messages are beyond catchUp.{key}, and get no answer.")
        if kept:
            log.info("%s fetched %d missed messages", account.name, len(kept))
        for chat in chats:
            account.wake(chat)
