"""Follows the homeserver from a stored sync token, which moves only once a batch's messages are stored."""

import json
import time
from contextlib import suppress
from typing import Any

from madang.channels.adapters.matrix.api import REQUEST_SECONDS, MatrixError, path
from madang.channels.adapters.matrix.client import ENCRYPTED, MatrixClient
from madang.channels.adapters.matrix.events import (
    MESSAGE_TYPES,
    envelope,
    is_event,
    list_at,
    related,
    text_at,
    value_at,
)
from madang.channels.adapters.matrix.rooms import MatrixRoom
from madang.channels.contract import Author, DeliveryError
from madang.channels.inbound.media import digest
from madang.config.keys import table_at
from madang.core.codec import Json
from madang.extras import how_to_install

KEY_SECONDS = 60.0  # how long an encrypted message waits for its key
_POLL_SECONDS = 25
_TIMELINE_EVENTS = 50
_EVENTS_A_MESSAGE = 5  # with its answer and the answer's edits
_MAX_WAITING = 50
_JOIN_TRIES = 5
_TYPES = [*MESSAGE_TYPES, ENCRYPTED, "m.room.member", "m.room.name", "m.room.encryption"]


def _filter(events: int) -> str:
    none = {"not_types": ["*"]}
    timeline = {"types": _TYPES, "limit": events}
    room = {"timeline": timeline, "state": none, "ephemeral": none, "account_data": none}
    return json.dumps({"presence": none, "account_data": none, "room": room})


class MatrixSync:
    """The loop that long-polls `/sync`."""

    def __init__(self, client: MatrixClient) -> None:
        self._client = client
        self._account = client.account
        self._api = client.api
        self._invited: dict[str, int] = {}  # the tries that are left for each room
        self._accepted: set[str] = set()  # rooms that were joined by invitation, until a sync shows them
        self._waiting: list[Json] = []  # encrypted events whose keys have not come

    async def run(self) -> None:
        account = self._account
        me = self._api.user_id
        kept = await account.load("sync") or {}
        if kept.get("user") != me:
            kept = {"token": None, "invited": {}, "waiting": []}
        token = kept["token"]
        self._invited = kept["invited"]
        self._waiting = kept["waiting"]
        wait = 0.0
        saved = ""
        while True:
            batch = await self._poll(token, wait)
            if token and not wait:
                await account.ready(Author(me, me, bot=True))
            account.alive()
            await self._take(batch, token)
            state = {"user": me, "token": batch["next_batch"], "invited": self._invited, "waiting": self._waiting}
            if (written := json.dumps(state)) != saved:
                await account.save("sync", state)
                saved = written
            wait = min(_POLL_SECONDS, account.settings.stale_seconds / 3) if token else 0
            token = batch["next_batch"]

    async def _poll(self, token: str | None, wait: float) -> Json:
        query = {"since": token, "timeout": int(wait * 1000), "filter": _filter(_TIMELINE_EVENTS if token else 1)}
        try:
            batch = await self._api.call("GET", path("sync"), None, seconds=wait + 2 * REQUEST_SECONDS, **query)
        except MatrixError as error:
            if token and error.status == 400:
                await self._account.save("sync", None)
                raise DeliveryError(f"The sync token is void, so missed messages are lost. {error}") from None
            raise
        if not text_at(batch, "next_batch"):
            raise DeliveryError("The homeserver's sync has no next_batch, so it is asked for again.")
        return batch

    async def _take(self, batch: Json, since: str | None) -> None:
        rooms = table_at(batch, "rooms")
        client = self._client
        if client.encryption:
            await client.encryption.follow(batch)
        for id in table_at(rooms, "leave"):
            client.rooms.changed(id)
        for id, invitation in table_at(rooms, "invite").items():
            if await self._accepts(id, list_at(invitation, "invite_state", "events")):
                self._invited.setdefault(id, _JOIN_TRIES)
        await self._join()
        waiting = self._waiting
        self._waiting = []
        for each in waiting:
            await self._hear(each["room"], [each["event"]], each["since"])
        # What was said before the first start is left alone.
        for id, news in table_at(rooms, "join").items() if since else ():
            timeline = table_at(news, "timeline")
            sent = list_at(timeline, "events")
            start = text_at(timeline, "prev_batch")
            events = self._readable(id, sent)
            if timeline.get("limited") or len(events) < len(sent) or any("state_key" in e for e in events):
                client.rooms.changed(id)
            if timeline.get("limited") and start and self._since_invited(id, events) is events:
                events = [*await self._gap(id, start, since), *events]
            await self._hear(id, self._since_invited(id, events), time.time())
            self._accepted.discard(id)

    def _readable(self, room: str, sent: list[Any]) -> list[Json]:
        """An event that raised would come back for ever, ahead of all the others."""
        events = list(filter(is_event, sent))
        if unreadable := len(sent) - len(events):
            self._account.warn(f"{unreadable} event(s) in {room} could not be read; skipped.")
        return events

    async def _accepts(self, room: str, state: list[Any]) -> bool:
        settings = self._account.settings
        own: Json = next((e for e in state if text_at(e, "state_key") == self._api.user_id), {})
        inviter = text_at(own, "sender")
        accepted = settings.auto_join == "always"
        if settings.auto_join == "allowlist":
            for entry in settings.auto_join_allowlist:
                with suppress(MatrixError):
                    accepted |= (await self._client.rooms.id_of(entry) if entry[:1] == "#" else entry) in (room, "*")
        elif settings.auto_join == "known":
            welcome = settings.dm_policy == "pairing" or (
                settings.dm_policy != "disabled" and "*" in settings.allow_from
            )
            known = inviter.lower() in (person.lower() for person in await self._account.people())
            listed = await self._client.rooms.is_listed(room)
            accepted = known or listed or (welcome and value_at(own, "content", "is_direct") is True)
        if not accepted:
            self._account.warn(f"An invitation from {inviter} to {room} was not accepted. See autoJoin.")
        return accepted

    async def _join(self) -> None:
        """Another server's outage must not hold up every room."""
        for room, tries in list(self._invited.items()):
            del self._invited[room]
            try:
                await self._api.call("POST", path("rooms", room, "join"), {})
                self._accepted.add(room)
            except DeliveryError as error:
                if error.permanent or tries == 1:
                    self._account.warn(f"{room} could not be joined; invite the bot again. {error}")
                else:
                    self._invited[room] = tries - 1
            self._account.alive()

    def _since_invited(self, room: str, events: list[Json]) -> list[Json]:
        """A room that was just joined brings its past along, and that was not said to the bot."""
        for index, event in reversed(list(enumerate(events))):
            if event["type"] == "m.room.member" and event.get("state_key") == self._api.user_id:
                # Another server may not say what a join followed.
                before = text_at(event, "unsigned", "prev_content", "membership")
                before = before or ("invite" if room in self._accepted else "")
                if text_at(event, "content", "membership") != "join" or before not in ("invite", "join"):
                    return events[index + 1 :]
        return events

    async def _gap(self, room: str, start: str, end: str | None) -> list[Json]:
        """What a sync left out, oldest first."""
        most = self._account.settings.catch_up.max_messages * _EVENTS_A_MESSAGE
        events = list[Json]()
        while len(events) < most and self._since_invited(room, events) is events:
            query = {"from": start, "to": end, "dir": "b", "limit": 100, "filter": json.dumps({"types": _TYPES})}
            try:
                page = await self._api.get(path("rooms", room, "messages"), **query)
            except MatrixError as error:
                if not error.permanent:
                    raise
                self._account.warn(f"Missed messages in {room} could not be read. {error}")
                return events
            self._account.alive()
            events[:0] = reversed(self._readable(room, list_at(page, "chunk")))
            if text_at(page, "end") in ("", start):
                return events
            start = text_at(page, "end")
        if len(events) >= most:
            self._account.warn(f"Missed messages in {room} may be beyond catchUp.maxMessages, and get no answer.")
        return events

    async def _hear(self, id: str, events: list[Json], since: float) -> None:
        client = self._client
        bounds = self._account.settings.catch_up
        said = [e for e in events if "state_key" not in e and e["sender"] != self._api.user_id and e.get("content")]
        if not said:
            return
        try:
            room = await client.rooms.get(id)
        except MatrixError as error:
            if not error.permanent:
                raise
            self._account.warn(f"Messages in {id} could not be read. {error}")
            return
        if partner := client.rooms.partner(room):
            await client.rooms.note_direct(partner, id)
        left = 1 + sum(not related(event, "m.replace") for event in said)
        for event in said:
            left -= not related(event, "m.replace")
            if not (clear := await client.opened(room, event)):
                await self._unreadable(room, event, since)
            elif message := client.message(room, clear) or await client.edited(room, clear):
                age = value_at(event, "unsigned", "age")  # by the server's clock, in milliseconds
                age = age if isinstance(age, int | float) else 0
                late = age > 60_000 and (left > bounds.max_messages or age > bounds.max_age_minutes * 60_000)
                skip = "It was missed while the link was down, and is beyond the bounds of catchUp." if late else ""
                await self._account.receive(await client.with_quote(room, clear, message), skip=skip)
            self._account.alive()

    async def _unreadable(self, room: MatrixRoom, event: Json, since: float) -> None:
        client = self._client
        if related(event, "m.annotation") or related(event, "m.replace"):
            return
        if client.encryption and time.time() < since + KEY_SECONDS and len(self._waiting) < _MAX_WAITING:
            self._waiting.append({"room": room.id, "event": event, "since": since})
            return
        if client.encryption:
            cause = (
                "Its key never reached the bot. Send it again; if that fails, send /discardsession in Element first."
            )
        else:
            cause = client.why_no_encryption
        problem = f"An encrypted message could not be read. {cause}"
        self._account.warn(f"{room.id}: {problem}")
        message = envelope(event, client.rooms.place(room, event["sender"]), room.members)
        await self._account.receive(message, skip=problem)
        # The command names this machine's folders, and a stranger may be reading.
        problem = problem.replace(how_to_install("matrix"), "`madang channels status` gives the install command.")
        # In the clear, as it may be all that the bot can write. Its key keeps it to once an hour.
        notice = {"msgtype": "m.notice", "body": problem, "m.mentions": {}}
        key = f"{problem}{time.time() // 3600}"
        with suppress(DeliveryError):
            await self._api.call("PUT", path("rooms", room.id, "send", "m.room.message", digest(key)), notice)
