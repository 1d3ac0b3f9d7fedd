"""Whether an admitted message is meant for the agent: mentions, and the guard against bots that answer each other."""

from madang.channels.contract import Inbound, Place
from madang.channels.inbound.addressing import Addressee, addressee, is_called
from madang.channels.policy.access import Rules
from madang.config.schema.channels import LoopProtection
from madang.core.codec import Json
from madang.runtime.services import Services

_LOOPS = "bot_loops"
_LOOP_KEPT_SECONDS = 30 * 86400
_ADDRESSED = "thread_addressed"
_ADDRESSED_KEPT_SECONDS = 90 * 86400
CHAIN_SECONDS = 1800  # after this much quiet, a bot's message starts a new chain of hops


class MentionGate:
    """Decides whether a message starts a turn, and remembers whom each thread last addressed."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._log = services.store.channel_log
        self._records = services.store.records

    async def why_not(
        self, rules: Rules, message: Inbound, *, answered_in: Place, agent_id: str, me: str, command: str | None
    ) -> str | None:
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
        if not rules.direct:
            addressed = await addressee(self._services, rules.account, message, agent_id, me)
            last = await self._last_addressed(rules, message, answered_in, addressed)
            if not called and message.mentions_others and (rules.require_mention or rules.room.ignore_other_mentions):
                return "It mentions someone else."
            if rules.require_mention and last == "other" and command != "stop":  # a bare /stop is for all of them
                return "Another persona was the last one addressed here."
            if rules.require_mention and not (addressed or command or await self._is_implied(rules, message, me, last)):
                return "It does not mention the bot, and requireMention is on."
        return await self._loop(rules, message) if message.author.bot else None

    async def _last_addressed(
        self, rules: Rules, message: Inbound, place: Place, addressed: Addressee | None
    ) -> Addressee | None:
        if not _is_thread(place):
            return addressed
        key = f"{rules.account.name}:{place.chat}:{place.thread or ''}"
        if not addressed:
            return (await self._records.get(_ADDRESSED, key) or {}).get("to")
        # The other accounts hear neither a press nor their own posts, and all must come to the same result.
        if not (message.pressed or message.author.bot):
            await self._records.put(_ADDRESSED, key, {"to": addressed}, keep=_ADDRESSED_KEPT_SECONDS)
        return addressed

    async def _is_implied(self, rules: Rules, message: Inbound, me: str, last: Addressee | None) -> bool:
        implicit = rules.account.settings.implicit_mentions
        place = message.place
        if implicit.reply_to_bot and message.quote and message.quote.author.id == me:
            return True
        if not (implicit.thread_participation and _is_thread(place)):
            return False
        return last == "me" or await self._log.spoke_in(rules.account.name, place.chat, place.thread or "")

    async def _loop(self, rules: Rules, message: Inbound) -> str | None:
        limits = rules.loop_protection
        now = self._services.clock.now()
        if not limits.enabled:
            return None
        state = await self._records.update(
            _LOOPS, _conversation(rules, message), lambda old: _counted(old or {}, limits, now), keep=_LOOP_KEPT_SECONDS
        )
        return state["refusal"] if state else None


def _is_thread(place: Place) -> bool:
    """A forum topic, which has both a parent and a thread, is a room: having spoken there once means little."""
    return bool(place.thread) != bool(place.parent)


def _conversation(rules: Rules, message: Inbound) -> str:
    return f"{rules.account.name}:{message.place.chat}:{message.place.thread or ''}"


def _counted(old: Json, limits: LoopProtection, now: float) -> Json:
    times = [moment for moment in old.get("times", ()) if moment > now - limits.window_seconds]
    hops = old["hops"] if old.get("at", 0) > now - CHAIN_SECONDS else 0
    until = old.get("until", 0)
    refusal = None
    if len(times) >= limits.max_events_per_window:
        until = now + limits.cooldown_seconds
        times = []
    if until > now:
        refusal = f"The loop guard stopped it: bots wrote over {limits.max_events_per_window} messages in a short time."
    elif hops >= limits.max_hops:
        refusal = f"The loop guard stopped it: {hops} messages from bots were answered since a person last wrote."
    else:
        times = [*times, now]
        hops = hops + 1
    return {"times": times, "hops": hops, "until": until, "at": now, "refusal": refusal}
