"""Whether an admitted message is meant for the agent: mentions, and the guard against bots that answer each other."""

import re
from collections.abc import Sequence

from madang.channels.access import Rules
from madang.channels.contract import Inbound
from madang.config.sections.channels import LoopProtection
from madang.config.snapshot import Config
from madang.core.clock import Clock
from madang.core.codec import Json
from madang.store.channel_log import ChannelLog
from madang.store.records import Records

_LOOPS, _LOOP_KEPT_SECONDS = "bot_loops", 30 * 86400
CHAIN_SECONDS = 1800  # after this much quiet, a bot's message starts a new chain of hops
_SEARCHED_CHARS = 4000


def _patterns(config: Config, agent_id: str) -> Sequence[str]:
    settings = config.settings(agent_id)
    for chosen in (settings.group_chat.mention_patterns, config.messages.group_chat.mention_patterns):
        if chosen is not None:
            return chosen
    name = (settings.identity.name or "").strip()
    # A Korean particle attaches to a name, so only a Latin letter after it makes it another word.
    return [rf"(?<!\w){re.escape(name)}(?![a-z0-9])"] if name else []


def is_called(config: Config, message: Inbound, agent_id: str) -> bool:
    text = message.text[:_SEARCHED_CHARS]
    return message.mentioned or any(re.search(pattern, text, re.I) for pattern in _patterns(config, agent_id))


class Attention:
    def __init__(self, log: ChannelLog, records: Records, clock: Clock) -> None:
        self._log, self._records, self._clock = log, records, clock

    async def why_not(self, rules: Rules, message: Inbound, agent_id: str, me: str, *, command: bool) -> str | None:
        called = is_called(rules.account.config, message, agent_id)
        if message.author.bot:
            if not rules.allow_bots:
                return "It is from a bot, and allowBots is off."
            if rules.allow_bots == "mentions" and not called:
                return 'It is from a bot that did not mention this one, and allowBots is "mentions".'
        elif rules.allow_bots:
            await self._records.update(
                _LOOPS, _conversation(rules, message), lambda old: old and {**old, "hops": 0}, keep=_LOOP_KEPT_SECONDS
            )
        if not (called or rules.direct):
            if message.mentions_others and (rules.require_mention or rules.room.ignore_other_mentions):
                return "It mentions someone else."
            if rules.require_mention and not command and not await self._is_implied(rules, message, me):
                return "It does not mention the bot, and requireMention is on."
        return await self._loop(rules, message) if message.author.bot else None

    async def _is_implied(self, rules: Rules, message: Inbound, me: str) -> bool:
        implicit, place = rules.account.settings.implicit_mentions, message.place
        if implicit.reply_to_bot and message.quote and message.quote.author.id == me:
            return True
        # A forum topic, which has both a parent and a thread, is a room: having spoken there once means little.
        if not implicit.thread_participation or bool(place.thread) == bool(place.parent):
            return False
        return await self._log.spoke_in(rules.account.name, place.chat, place.thread or "")

    async def _loop(self, rules: Rules, message: Inbound) -> str | None:
        limits, now = rules.loop_protection, self._clock.now()
        if not limits.enabled:
            return None
        state = await self._records.update(
            _LOOPS, _conversation(rules, message), lambda old: _counted(old or {}, limits, now), keep=_LOOP_KEPT_SECONDS
        )
        return state["refusal"] if state else None


def _conversation(rules: Rules, message: Inbound) -> str:
    return f"{rules.account.name}:{message.place.chat}:{message.place.thread or ''}"


def _counted(old: Json, limits: LoopProtection, now: float) -> Json:
    times = [moment for moment in old.get("times", ()) if moment > now - limits.window_seconds]
    hops = old["hops"] if old.get("at", 0) > now - CHAIN_SECONDS else 0
    until, refusal = old.get("until", 0), None
    if len(times) >= limits.max_events_per_window:
        until, times = now + limits.cooldown_seconds, []
    if until > now:
        refusal = f"The loop guard stopped it: bots wrote over {limits.max_events_per_window} messages in a short time."
    elif hops >= limits.max_hops:
        refusal = f"The loop guard stopped it: {hops} messages from bots were answered since a person last wrote."
    else:
        times, hops = [*times, now], hops + 1
    return {"times": times, "hops": hops, "until": until, "at": now, "refusal": refusal}
