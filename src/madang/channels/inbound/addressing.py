"""Whom a message addresses, among the household's personas on one service.

Each account decides from the messages that it hears itself, in their order, so no account waits for another.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from madang.channels.contract import Inbound
from madang.channels.inbound.account import STATUS_RECORDS
from madang.channels.policy.access import Rules
from madang.channels.policy.settings import ConfiguredAccount, configured
from madang.config.snapshot import Config
from madang.runtime.routing import RoutingError
from madang.runtime.services import Services

Addressee = Literal["me", "other"]
_SEARCHED_CHARS = 4000


def mention_patterns(config: Config, agent_id: str) -> Sequence[str]:
    settings = config.settings(agent_id)
    for chosen in (settings.group_chat.mention_patterns, config.messages.group_chat.mention_patterns):
        if chosen is not None:
            return chosen
    name = (settings.identity.name or "").strip()
    # A Korean particle attaches to a name, so only a Latin letter after it makes it another word.
    return [rf"(?<!\w){re.escape(name)}(?![a-z0-9])"] if name else []


def _is_named(config: Config, message: Inbound, agent_id: str) -> bool:
    texts = [message.text, *(file.transcript for file in message.attachments if file.transcript)]
    patterns = mention_patterns(config, agent_id)
    return any(re.search(pattern, text[:_SEARCHED_CHARS], re.I) for pattern in patterns for text in texts)


def is_called(config: Config, message: Inbound, agent_id: str) -> bool:
    return message.mentioned or _is_named(config, message, agent_id)


def replied_to(message: Inbound) -> str | None:
    """The id of whoever the message replies to. Every message of a thread quotes its root, whoever it is meant for."""
    return message.quote.author.id if message.quote and message.quote.id != message.place.thread else None


async def addressee(
    services: Services, account: ConfiguredAccount, message: Inbound, agent_id: str, me: str
) -> Addressee | None:
    """None if it addresses no persona. A mention or a name goes before a reply."""
    if is_called(account.config, message, agent_id):
        return "me"
    # A reply that mentions someone is meant for them.
    replied = None if message.mentions_others else replied_to(message)
    log = services.store.channel_log
    for other in _others_here(account, message):
        bot = (await services.store.records.get(STATUS_RECORDS, other.name) or {}).get("botId")
        if bot in message.mentions or (replied and replied == bot and other.settings.implicit_mentions.reply_to_bot):
            return "other"
        # A persona whose bot is not in the room is only being talked about.
        if _names_its_agent(other, message) and await log.last_heard(other.name, message.place.chat):
            return "other"
    return "me" if replied == me and account.settings.implicit_mentions.reply_to_bot else None


def _others_here(account: ConfiguredAccount, message: Inbound) -> list[ConfiguredAccount]:
    """The channel's other accounts that would answer this person here."""
    others = (each for each in configured(account.config).values() if each.channel == account.channel)
    rules = (Rules(each, message.place) for each in others if each.id != account.id and each.settings.enabled)
    return [each.account for each in rules if not (each.closed() or each.refusal(message.author))]


def _names_its_agent(account: ConfiguredAccount, message: Inbound) -> bool:
    with suppress(RoutingError):
        return _is_named(account.config, message, account.route(message.place, message.author.roles).session.agent)
    return False
