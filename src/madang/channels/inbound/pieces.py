"""One action in an app can arrive as several messages. They wait in the channel log, and are joined there."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from madang.channels.contract import Inbound
from madang.channels.inbound.account import ReceivingAccount
from madang.channels.inbound.logged import message_of, without_words
from madang.channels.inbound.media import MAX_FILES
from madang.core.codec import encode
from madang.core.identity import SessionKey
from madang.runtime.services import Services
from madang.store.channel_log import LoggedMessage

QUIET_SECONDS = 1.0  # with no further piece for this long, the action is over
PROMISED_SECONDS = 10.0  # the same, while the service has announced more pieces or the link is down
LONGEST_SECONDS = 20.0
BESIDE_SECONDS = 1.5  # by the service's clock, which may count in whole seconds
MAX_PIECES = 101  # Telegram forwards 100 messages at once, after the comment
_LOOK_SECONDS = 0.1
_EARLIER = 20


class PieceGatherer:
    """Makes one stored message of an album, a forward with its comment, or a text that the app split."""

    def __init__(self, services: Services, account: ReceivingAccount, is_command: Callable[[str], object]) -> None:
        self._services = services
        self._log = services.store.channel_log
        self._account = account
        self._is_command = is_command

    async def whole(self, waiting: Sequence[LoggedMessage]) -> LoggedMessage:
        """The first of a chat's next two waiting messages, with all its pieces. Only a piece is made to wait."""
        first = waiting[0]
        message = message_of(first)
        if not self._may_join(first, message) or all(message_of(each).batch is None for each in waiting):
            return first
        pieces, quiet = self._pieces(first, await self._log.pending(first.account, first.chat, MAX_PIECES))
        # After a crash the inbox may have it already, and would ignore whatever was added to it now.
        if (len(pieces) == 1 and message.batch is None) or await self._services.store.inbox.session_of(first.source_id):
            return first
        follows = not message.author.bot and await self._take_over(first, message)
        # Counted in looks and not by the clock, so that a stall of this process cannot pass for the sender's silence.
        waited = 0.0
        silent = 0.0
        while silent < quiet and waited < LONGEST_SECONDS:
            await asyncio.sleep(_LOOK_SECONDS)
            before = (pieces, quiet)
            pieces, quiet = self._pieces(first, await self._log.pending(first.account, first.chat, MAX_PIECES))
            waited += _LOOK_SECONDS
            silent = silent + _LOOK_SECONDS if (pieces, quiet) == before else 0
        joined = _joined([message_of(each) for each in pieces])
        whole = replace(first, body=encode(replace(joined, mentioned=joined.mentioned or follows)))
        await self._log.join(whole, [replace(x, body=encode(without_words(message_of(x)))) for x in pieces[1:]])
        return whole

    def _pieces(self, first: LoggedMessage, waiting: Sequence[LoggedMessage]) -> tuple[list[LoggedMessage], float]:
        """Those that belong together so far, and how long to wait for another."""
        rows = [first]
        messages = [message_of(first)]
        over = False
        for row in waiting:
            if row.seq == first.seq:
                continue
            message = message_of(row)
            if self._may_join(row, message) and _belongs(messages, message):
                if sum(len(each.attachments) for each in (*messages, message)) > MAX_FILES:
                    return rows, 0
                rows.append(row)
                messages.append(message)
            elif _same_sender(messages[0], message) and not message.edited:
                over = True
                break
        if not _is_complete(messages):
            return rows, 0 if over else PROMISED_SECONDS
        if over or messages[-1].batch is None:
            return rows, 0
        return rows, QUIET_SECONDS if self._account.connected else PROMISED_SECONDS

    def _may_join(self, row: LoggedMessage, message: Inbound) -> bool:
        # A command would swallow what was joined to it.
        return not (row.reason or message.pressed or message.edited or self._is_command(message.text))

    async def _take_over(self, first: LoggedMessage, message: Inbound) -> bool:
        """Whether this goes on from a message that started a turn, as a forward does from its comment.

        That turn is stopped if it has not answered. Its message stays in the transcript, and the next answers both.
        """
        recent = await self._log.recent(first.account, [first.chat], first.thread, MAX_PIECES + _EARLIER)
        for row in reversed([each for each in recent if each.state in ("submitted", "skipped", "command")]):
            if _same_sender(earlier := message_of(row), message):
                if not (row.state == "submitted" and row.session and _belongs([earlier], message)):
                    return False
                if await self._services.store.inbox.overtake(row.source_id):
                    await self._services.runtime.nudge(SessionKey.parse(row.session))
                return True
        return False


def _same_sender(one: Inbound, other: Inbound) -> bool:
    sender = (one.author.id, one.author.verified, one.place.thread)
    return sender == (other.author.id, other.author.verified, other.place.thread)


def _belongs(pieces: Sequence[Inbound], message: Inbound) -> bool:
    last = pieces[-1]
    same_key = message.batch and any(each.batch == message.batch for each in pieces)
    beside = (last.batch, message.batch) != (None, None) and abs(message.at - last.at) <= BESIDE_SECONDS
    return _same_sender(last, message) and bool(same_key or beside)


def _is_complete(pieces: Sequence[Inbound]) -> bool:
    keys = [each.batch for each in pieces]
    return all(keys.count(each.batch) >= (each.batch_size or 0) for each in pieces)


def _joined(pieces: Sequence[Inbound]) -> Inbound:
    keys = [each.batch for each in pieces]
    in_order = sorted(pieces, key=lambda each: (keys.index(each.batch), each.batch_index))
    forwarded = [each.forwarded for each in pieces if each.forwarded is not None]
    return replace(
        pieces[0],
        text="\n".join(each.text for each in pieces if each.text),
        mentioned=any(each.mentioned for each in pieces),
        mentions_others=any(each.mentions_others for each in pieces),
        mentions=tuple(dict.fromkeys(id for each in pieces for id in each.mentions)),
        quote=next((each.quote for each in pieces if each.quote), None),
        attachments=tuple(file for each in in_order for file in each.attachments),
        forwarded="\n\n".join(filter(None, forwarded)) if forwarded else None,
        shared="\n".join(each.shared for each in pieces if each.shared),
        unknown=", ".join(dict.fromkeys(each.unknown for each in pieces if each.unknown)),
        batch=next((key for key in reversed(keys) if key), ""),
        batch_size=None,
    )
