"""Listening to a voice note in a room, before the mention is judged, since the agent's name may be spoken."""

import asyncio
import hashlib
from dataclasses import replace

from cachetools import LRUCache

from madang.channels.contract import Attachment, Author, Inbound
from madang.channels.inbound import media
from madang.channels.inbound.account import ReceivingAccount
from madang.channels.inbound.addressing import is_called, mention_patterns
from madang.channels.policy.access import Rules, is_listed, is_owner, listed_ids
from madang.core.errors import MadangError, StorageError
from madang.core.identity import Authority
from madang.speech.transcription import Transcriber


class RoomListener:
    """Shared by all accounts, so that a note is transcribed once however many personas are in the room."""

    def __init__(self, transcriber: Transcriber) -> None:
        self.transcriber = transcriber
        self._heard: LRUCache[bytes, tuple[asyncio.Lock, list[str]]] = LRUCache(32)

    async def listened(self, account: ReceivingAccount, rules: Rules, message: Inbound, agent_id: str) -> Inbound:
        """The message, with the transcript of each voice note that could hold a mention."""
        if not self._may_hold_mention(rules, message, agent_id):
            return message
        files = list(message.attachments)
        for index, file in enumerate(files[: media.MAX_FILES]):
            if file.voice and file.transcript is None:
                try:
                    data = await media.download(rules.account, await account.adapter(), file)
                    words = await self._once(agent_id, rules.authority(message.author), file, data)
                    files[index] = replace(file, transcript=words)
                except StorageError:
                    raise
                except (MadangError, OSError) as error:  # the room is not told: it was probably not for the agent
                    account.warn(f"A voice note in a room was not checked for a mention: {error or 'it timed out'}")
        return replace(message, attachments=tuple(files))

    def _may_hold_mention(self, rules: Rules, message: Inbound, agent_id: str) -> bool:
        config = rules.account.config
        return (
            any(file.voice for file in message.attachments)
            and rules.require_mention
            and config.messages.transcription.spoken_mentions
            and not (message.author.bot or message.mentions_others or message.forwarded is not None)
            and _is_known(rules, message.author)
            and bool(mention_patterns(config, agent_id) and self.transcriber.providers(agent_id))
            and not is_called(config, message, agent_id)
        )

    async def _once(self, agent_id: str, authority: Authority, file: Attachment, data: bytes) -> str:
        lock, words = self._heard.setdefault(hashlib.sha256(data).digest(), (asyncio.Lock(), []))
        async with lock:
            if not words:
                words.append(await self.transcriber.transcribe(agent_id, authority, None, file.name, data))
        return words[0]


def _is_known(rules: Rules, author: Author) -> bool:
    """A room that admits anyone does not make everyone's chatter the household's to pay for."""
    account = rules.account
    entries = (*account.settings.allow_from, *(account.settings.group_allow_from or ()))
    named = (id for id in listed_ids(account, entries) if id != "*")
    admits_anyone = rules.refusal(Author("")) is None
    return not admits_anyone or is_owner(account, author) or is_listed(account, named, author)
